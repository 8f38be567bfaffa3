"""The turns that lack a modality: their list, and whether there are too many to go on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fpkd.cache.features import Absent, Cause
from fpkd.cache.files import published
from fpkd.cache.turn import Modality, Turn
from fpkd.spreadsheet import write_csv

MAX_FAULTY_SHARE = 0.05


class Masked(NamedTuple):
    id: str
    modality: Modality
    cause: Cause
    detail: str
    file: str


def masked_turns(turns: Sequence[Turn], entries: Mapping[Modality, Sequence[str | Absent]]) -> list[Masked]:
    return [
        Masked(turn.id, modality, entry.cause, entry.detail, clip.path if (clip := turn.clip(modality)) else "")
        for modality, column in entries.items()
        for turn, entry in zip(turns, column, strict=True)
        if isinstance(entry, Absent)
    ]


def write_list(path: Path, masked: list[Masked]) -> Path | None:
    if not masked:
        path.unlink(missing_ok=True)
        return None
    with published(path) as temporary:
        write_csv(temporary, Masked._fields, masked)
    return path


def too_many_faults(masked: list[Masked], turns: int) -> str | None:
    """What to tell the user, if missing and unreadable files suggest a wrong folder."""
    faults = [row for row in masked if row.cause.is_file_fault]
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
