"""A manifest: the user's own table, with one turn a row."""

import dataclasses
import os
import unicodedata
from pathlib import Path

from fpkd.cache.index import Source
from fpkd.cache.memo import content_hash
from fpkd.cache.turn import MODALITIES, SPLITS, Clip, Split, Turn
from fpkd.pipeline.corpora.corpus import Corpus
from fpkd.pipeline.corpora.tables import Problems, Row, parse_seconds, read_rows

COLUMNS = ("id", "dialogue", "speaker", "text", "audio", "video", "start", "end", "label", "split")
HEADERS = {name: name for name in COLUMNS} | {"utterance": "text", "emotion": "label", "dialogue_id": "dialogue"}
SPLIT_NAMES: dict[str, Split] = {split: split for split in SPLITS}
SPLIT_NAMES |= {"val": "dev", "valid": "dev", "validation": "dev"}


def read_manifest(path: Path, root: Path | None = None) -> Corpus:
    """Media paths are relative to `root`, which is the manifest's folder unless given."""
    problems = Problems(path)
    rows = read_rows(path, HEADERS, MODALITIES, problems)
    base = (root or path.parent).resolve()
    dialogues = {row.get("dialogue") for _, row in rows}
    speakers: dict[str, str] = {}
    labels: dict[str, str] = {}

    turns: dict[int, Turn] = {}
    for number, (line, row) in enumerate(rows, 1):
        name = row.get("id") or str(number)
        split = row.get("split", "").lower()
        if split and split not in SPLIT_NAMES:
            problems.add(line, f"the split {row['split']!r} is not one of {', '.join(SPLITS)}")
        start, end = _span(row, line, problems)
        audio, video = (
            Clip(os.path.normpath(base / os.path.expanduser(cell.replace("\\", "/"))), start, end) if cell else None
            for cell in (row.get("audio"), row.get("video"))
        )
        turns[line] = Turn(
            id=name,
            dialogue=row.get("dialogue") or (f"{name} (alone)" if name in dialogues else name),
            speaker=_first_spelling(row.get("speaker", ""), speakers),
            text=row.get("text", ""),
            audio=audio or video,
            video=video,
            label=_first_spelling(row.get("label", "").lower(), labels) or None,
            split=SPLIT_NAMES.get(split),
            extra={column: cell for column, cell in row.items() if column not in COLUMNS},
        )

    _check_ids(turns, problems)
    _check_order(turns, problems)
    splits = _dialogue_splits(turns, problems)
    problems.raise_any()
    classes = sorted({turn.label for turn in turns.values() if turn.label})
    return Corpus(
        Source("manifest", str(path.resolve()), classes, content=content_hash(path)),
        [dataclasses.replace(turn, split=splits.get(turn.dialogue)) for turn in turns.values()],
    )


def _first_spelling(cell: str, seen: dict[str, str]) -> str:
    """`anna`, `Anna` and `Anna.` are one speaker, who must not end up in two folds. Likewise for a class."""
    name = " ".join(cell.split())
    return seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)


def _span(row: Row, line: int, problems: Problems) -> tuple[float, float | None]:
    times = {column: parse_seconds(row[column]) for column in ("start", "end") if row.get(column)}
    for column, seconds in times.items():
        if seconds is None:
            problems.add(line, f"the {column} {row[column]!r} is not a time such as 83.5 or 00:01:23.5")
    start, end = times.get("start") or 0.0, times.get("end")
    if end is not None and end < start:
        problems.add(line, f"the end ({row['end']}) is before the start ({row['start']})")
    return start, end


def _check_ids(turns: dict[int, Turn], problems: Problems) -> None:
    lines: dict[str, int] = {}
    for line, turn in turns.items():
        if lines.setdefault(turn.id, line) != line:
            problems.add(line, f"the id {turn.id!r} is also on line {lines[turn.id]}")


def _check_order(turns: dict[int, Turn], problems: Problems) -> None:
    """Turns may overlap, but one that is over before the row above it began is out of place."""
    above: dict[tuple[str, str], tuple[int, float]] = {}
    for line, turn in turns.items():
        if clip := turn.audio:
            other, start = above.get((turn.dialogue, clip.path), (0, 0.0))
            if clip.end is not None and clip.start <= clip.end < start:
                problems.add(line, f"this turn ends before line {other} starts; put a dialogue's rows in spoken order")
            above[turn.dialogue, clip.path] = line, clip.start


def _dialogue_splits(turns: dict[int, Turn], problems: Problems) -> dict[str, Split]:
    splits: dict[str, Split] = {}
    for line, turn in turns.items():
        if turn.split and splits.setdefault(turn.dialogue, turn.split) != turn.split:
            both = f"{splits[turn.dialogue]} and {turn.split}"
            problems.add(line, f"the dialogue {turn.dialogue!r} is in both {both}; give each split its own dialogues")
    for line, turn in turns.items():
        if splits and turn.label and turn.dialogue not in splits:
            problems.add(line, "this labelled turn has no split; give one to all labelled turns or to none")
    return splits
