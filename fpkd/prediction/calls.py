"""What one call of `predict` asks for: its options, and the checks on them and on the turns that it gives."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from fpkd.cache.memo import FileMemo
from fpkd.core.errors import FpkdError
from fpkd.core.features import Cause
from fpkd.core.log import Log
from fpkd.core.modalities import Modality
from fpkd.core.turns import Turn
from fpkd.pipeline.absences import Absence, too_many_faults
from fpkd.pipeline.corpora.formats import OTHER_WORKBOOK_SUFFIXES, WORKBOOK_SUFFIXES, annotations
from fpkd.pipeline.corpora.manifest import turns_of_rows
from fpkd.pipeline.corpora.subtitles import DOCUMENT_SUFFIXES, SUFFIXES
from fpkd.pipeline.imported import Imported
from fpkd.prediction.recordings import Cutting

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson", ".json")
MANIFEST_SUFFIXES = TABLE_SUFFIXES + WORKBOOK_SUFFIXES + OTHER_WORKBOOK_SUFFIXES + annotations.SUFFIXES
TEXT_SUFFIXES = MANIFEST_SUFFIXES + SUFFIXES + DOCUMENT_SUFFIXES
NO_COLUMNS = "--column is for manifests, ELAN files and TextGrids."
WAYS_ON = "Give the media's folder with --root, or go without them with --allow-missing."
Rows = Iterable[str | Mapping[str, object]]


@dataclass(frozen=True)
class Call:
    cutting: Cutting
    modalities: tuple[Modality, ...]
    inputs: set[str]  # that those modalities are made from
    imports: dict[Modality, Imported]
    columns: dict[str, str]
    transcribe: bool | None
    allow_missing: bool
    explain: bool
    log: Log
    memo: FileMemo  # so that a recording is hashed once for its words, sound and face


def names_recording(path: Path) -> bool:
    return not path.is_dir() and path.suffix.lower() not in TEXT_SUFFIXES


def with_files_present(turns: list[Turn], call: Call) -> list[Turn]:
    """As in `extract`, many faulty files mean a wrong folder. Missing ones are known before any work is done."""
    absent = [
        Absence(turn.id, kind, Cause.MISSING_FILE, "", clip.path)
        for turn in turns
        for kind in sorted(call.inputs)
        if (clip := turn.clip(kind)) and not os.path.isfile(clip.path)
    ]
    if not call.allow_missing and (problem := too_many_faults(absent, len(turns))):
        raise FpkdError(f"{problem}\n{WAYS_ON}")
    return turns


def dialogue_of(source: Rows, root: Path | None, call: Call) -> list[Turn]:
    """Rows that name no dialogue are one."""
    if isinstance(source, Mapping):
        raise FpkdError("Give a list of turns, even for one: [{'text': ...}].")
    rows = [{"text": row} if isinstance(row, str) else row for row in source]
    notices: list[str] = []
    turns = turns_of_rows(
        rows, root or Path.cwd(), columns=call.columns, dialogue="1", needs_inputs=not call.imports, notices=notices
    )
    for notice in notices:
        call.log.notice(notice)
    return turns


def check_options(path: Path | None, cues: Path | None, cutting: Cutting, has_columns: bool) -> None:
    for given in (path, cues):
        if given and not (os.path.isfile(given) or os.path.isdir(given)):
            raise FpkdError(f"There is no file or folder {str(given)!r}.")
    is_folder = path is not None and path.is_dir()
    is_recording = path is not None and names_recording(path)
    if (cues or cutting.text) and not is_recording:
        raise FpkdError("--subtitles and --text are for one recording. In a folder, talk.srt goes with talk.mp4.")
    if has_columns and path and not (is_folder or is_recording or path.suffix.lower() in MANIFEST_SUFFIXES):
        raise FpkdError(NO_COLUMNS)
    if cutting != Cutting() and not (is_recording or is_folder):
        raise FpkdError("--one-turn and --channels are for recordings. A manifest has start, end and channel columns.")
    if cutting.one_turn and (cues or cutting.channels == "split"):
        raise FpkdError("--one-turn and --text keep a recording whole, while --subtitles and --channels split cut it.")
