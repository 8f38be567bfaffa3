"""The turns in which a modality is absent: their list, and whether there are too many to go on."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fpkd.core.features import Absent, Cause
from fpkd.core.files import published
from fpkd.core.modalities import Modality
from fpkd.core.spreadsheet import write_csv
from fpkd.core.turns import Turn

MAX_FAULTY_SHARE = 0.05


class Absence(NamedTuple):
    id: str
    modality: Modality
    cause: Cause
    detail: str
    file: str


def absences(turns: Sequence[Turn], modality: Modality, kind: str, entries: Sequence[str | Absent]) -> list[Absence]:
    """`kind` is the modality's input."""
    return [
        Absence(turn.id, modality, entry.cause, entry.detail, clip.path if (clip := turn.clip(kind)) else "")
        for turn, entry in zip(turns, entries, strict=True)
        if isinstance(entry, Absent)
    ]


def write_list(path: Path, rows: list[Absence]) -> Path | None:
    if not rows:
        path.unlink(missing_ok=True)
        return None
    with published(path) as temporary:
        write_csv(temporary, Absence._fields, rows)
    return path


def too_many_faults(rows: list[Absence], turns: int) -> str | None:
    """What to tell the user, if missing and unreadable files suggest a wrong folder."""
    faults = [row for row in rows if row.cause.is_file_fault]
    count = len({row.id for row in faults})
    if count <= MAX_FAULTY_SHARE * turns:
        return None
    share, first = f"{count:,} of {turns:,} turns ({count / turns:.0%})", faults[0]
    if all(row.cause is Cause.DECODER_FAILED for row in faults):
        return (
            f"The decoder crashed or hung on {share}, which suggests a broken library or too little memory.\n"
            f"The first: {first.file} ({first.detail})."
        )
    return (
        f"{share} have files that are missing or unreadable, which suggests a wrong folder.\n"
        f"The first: {first.file} ({first.cause})."
    )
