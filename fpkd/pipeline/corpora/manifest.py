"""A manifest: the user's own table, with one turn a row."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from fpkd.cache.index import Source
from fpkd.cache.memo import FileMemo
from fpkd.core.errors import FpkdError
from fpkd.core.files import content_hash
from fpkd.core.turns import INPUTS, SPLITS, Region, Split, Turn, folded
from fpkd.pipeline.corpora import checks
from fpkd.pipeline.corpora.clips import check_decimal_marks, clips_of
from fpkd.pipeline.corpora.corpus import Corpus
from fpkd.pipeline.corpora.tables import Faults, Row, read_rows, row_of
from fpkd.pipeline.limits import MAX_TEXT_CHARACTERS

COLUMNS = ("id", "dialogue", "speaker", "text", "audio", "video", "start", "end", "label", "split")
# `channel` and `region` also stay among the other columns, as without media they may mean "chat" and "north".
HEADERS = {name: name for name in (*COLUMNS, "channel", "region")}
HEADERS |= {"utterance": "text", "emotion": "label", "dialogue_id": "dialogue"}
SPLIT_NAMES: dict[str, Split] = {split: split for split in SPLITS}
SPLIT_NAMES |= {"val": "dev", "valid": "dev", "validation": "dev"}
# How R, pandas, Excel and databases write an empty cell. Words, ids and names stay as typed.
EMPTY_MARKS = {"na", "n/a", "#n/a", "<na>", "nan", "null"}
MARKED_COLUMNS = ("dialogue", "audio", "video", "start", "end", "label", "split")


def read_manifest(
    path: Path,
    root: Path | None = None,
    *,
    for_training: bool = True,
    needs_inputs: bool = True,
    memo: FileMemo | None = None,
) -> Corpus:
    """Media paths are relative to `root`, or else the manifest's folder. Splits and classes matter `for_training`."""
    faults = Faults(path)
    rows = read_rows(path, HEADERS, INPUTS if needs_inputs else (*INPUTS, "id"), faults)
    turns = _turns(rows, root or path.parent, memo, faults)
    if for_training:
        for line, row in rows:
            if row.get("split") and row["split"].lower() not in SPLIT_NAMES:
                faults.add(line, "the split {!r} is not one of {}", row["split"], ", ".join(SPLITS))
        checks.check_splits(turns, faults)
    faults.raise_any()
    classes = sorted({turn.label for turn in turns.values() if turn.label})
    source = Source("manifest", str(path.resolve()), classes, content=content_hash(path))
    return Corpus(source, list(turns.values()), notices=checks.class_notices(turns, path) if for_training else [])


def turns_of_rows(rows: Iterable[Mapping[str, object]], base: Path, *, needs_inputs: bool = True) -> list[Turn]:
    """One turn for each dictionary of a manifest's columns, checked as a manifest to predict is."""
    faults = Faults("these rows", unit="row")
    cells = []
    for number, row in enumerate(rows, 1):
        if isinstance(row, Mapping):
            cells.append((number, row_of(row, HEADERS)))
        else:
            faults.add(number, "this is a {}, not a dict such as {{'text': 'Hello.'}}", type(row).__name__)
    turns = _turns(cells, base, None, faults)
    faults.raise_any()
    if needs_inputs and not any(name in row for _, row in cells for name in INPUTS):
        raise FpkdError(f"No row has a key named {' or '.join(INPUTS)}.")
    return list(turns.values())


def _turns(rows: list[tuple[int, Row]], base: Path, memo: FileMemo | None, faults: Faults) -> dict[int, Turn]:
    """By line."""
    for _, row in rows:
        row.update({column: "" for column in MARKED_COLUMNS if row.get(column, "").lower() in EMPTY_MARKS})
    folder = str(base.resolve())
    dialogues = {row.get("dialogue") for _, row in rows}
    splits = {
        row.get("dialogue"): split for _, row in rows[::-1] if (split := SPLIT_NAMES.get(row.get("split", "").lower()))
    }
    speakers: dict[str, str] = {}
    labels: dict[str, str] = {}

    turns: dict[int, Turn] = {}
    for number, (line, row) in enumerate(rows, 1):
        for column in ("text", "speaker"):  # what prompts are made of
            if len(row.get(column, "")) > MAX_TEXT_CHARACTERS:
                faults.add(line, "the {} is too long: the limit is {:,} characters", column, MAX_TEXT_CHARACTERS)
        name, dialogue = row.get("id") or str(number), row.get("dialogue")
        audio, video = clips_of(row, folder, line, faults)
        turns[line] = Turn(
            id=name,
            dialogue=dialogue or (f"{name} (alone)" if name in dialogues else name),
            speaker=_first_spelling(row.get("speaker", ""), speakers),
            text=row.get("text", ""),
            audio=audio,
            video=video,
            label=_first_spelling(row.get("label", "").lower(), labels) or None,
            split=SPLIT_NAMES.get(row.get("split", "").lower()) or (splits.get(dialogue) if dialogue else None),
            extra={column: cell for column, cell in row.items() if column not in COLUMNS},
        )

    check_decimal_marks(rows, faults)
    checks.check_ids(turns, faults)
    checks.check_order(turns, faults)
    checks.check_numbering(turns, faults)
    checks.check_files(turns, memo, faults)
    _inherit_regions(turns)
    return turns


def _first_spelling(cell: str, seen: dict[str, str]) -> str:
    """`anna`, `Anna` and `Anna.` are one speaker, who must not end up in two folds. Likewise for a class."""
    name = " ".join(cell.split())
    return seen.setdefault(folded(name), name)


def _inherit_regions(turns: dict[int, Turn]) -> None:
    """In one video, a speaker stays in the region last given, and before that is in the first."""
    for lines in (list(turns), list(reversed(turns))):
        regions: dict[tuple[str, str], Region] = {}
        for line in lines:
            turn = turns[line]
            if not (turn.speaker and turn.video):
                continue
            if turn.video.region:
                regions[turn.speaker, turn.video.path] = turn.video.region
            elif region := regions.get((turn.speaker, turn.video.path)):
                turns[line] = replace(turn, video=replace(turn.video, region=region))
