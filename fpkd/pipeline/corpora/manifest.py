"""A manifest: the user's own table, with one turn a row. Every other format of theirs is read as one."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fpkd.cache.index import Source, source_hash
from fpkd.cache.memo import FileMemo
from fpkd.core.errors import FpkdError
from fpkd.core.labels import EMPTY_MARKS
from fpkd.core.turns import INPUTS, SPLITS, Region, Turn, folded, whole_number
from fpkd.pipeline.corpora import checks
from fpkd.pipeline.corpora.clips import check_decimal_marks, clips_of, local_path, times_alone
from fpkd.pipeline.corpora.columns import (
    COLUMNS,
    ColumnFinder,
    ColumnMap,
    Rows,
    parse_columns,
    split_of,
)
from fpkd.pipeline.corpora.corpus import Corpus
from fpkd.pipeline.corpora.formats import HEADERS, read_table
from fpkd.pipeline.corpora.labels import (
    class_notices,
    classes_of,
    drop_own_predictions,
    without_more_headers,
    without_summaries,
)
from fpkd.pipeline.corpora.tables import Faults, row_of
from fpkd.pipeline.limits import MAX_TEXT_CHARACTERS

MARKED_COLUMNS = ("dialogue", "audio", "video", "start", "end", "label", "split")  # where NA means an empty cell
LINE = re.compile(r"(?<=\()line (\d+)(?=\))|(?<=first on )line (\d+)")  # in a notice


def read_manifest(
    path: Path,
    root: Path | None = None,
    *,
    columns: ColumnMap | None = None,
    for_training: bool = True,
    needs_inputs: bool = True,
    memo: FileMemo | None = None,
    recording: Path | None = None,
    files: Sequence[Path] | None = None,
) -> Corpus:
    """Of any file or folder that `read_table` makes rows of. Splits and classes matter `for_training`.

    Media paths are relative to `root`, or else the manifest's folder.
    """
    faults, chosen, notices = Faults(path), parse_columns(columns), list[str]()
    one_of = INPUTS if needs_inputs else (*INPUTS, "id")
    table = read_table(path, root, chosen, one_of, faults, notices, recording=recording, files=files)
    rows = _prepared(table.rows, root or path.parent, table.chosen, memo, faults, notices)
    if needs_inputs:
        _require_inputs(rows, faults)
    turns = _turns(rows, root or path.parent, memo, faults, notices)
    if for_training:
        for line, row in rows:
            if row.get("split") and not split_of(row["split"]):
                faults.add(line, "the split {!r} is not one of {}", row["split"], ", ".join(SPLITS))
        checks.check_splits(turns, faults)
        notices += class_notices(turns, path)
    faults.raise_any(*(notice for notice in notices if notice.startswith("Reading")))
    classes = sorted({turn.label for turn in turns.values() if turn.label})
    notices = [LINE.sub(lambda line: faults.where(int(line[1] or line[2])), notice) for notice in notices]
    content = source_hash(path, table.endings)
    source = Source("manifest", str(path.resolve()), classes, content=content, endings=list(table.endings))
    return Corpus(source, list(turns.values()), notices=notices)


def turns_of_rows(
    rows: Iterable[Mapping[str, object]],
    base: Path,
    *,
    columns: ColumnMap | None = None,
    dialogue: str | None = None,
    needs_inputs: bool = True,
    notices: list[str] | None = None,
) -> list[Turn]:
    """One turn for each dictionary of a manifest's columns, checked as a manifest to predict is.

    Rows that have no key for their dialogue are in `dialogue`.
    """
    faults, notices = Faults("these rows", unit="row"), [] if notices is None else notices
    cells = []
    for number, row in enumerate(rows, 1):
        if isinstance(row, Mapping):
            cells.append((number, row_of(row, HEADERS)))
        else:
            faults.add(number, "this is a {}, not a dict such as {{'text': 'Hello.'}}", type(row).__name__)
    cells = _prepared(cells, base, parse_columns(columns), None, faults, notices)
    if dialogue:
        cells = [(number, {"dialogue": dialogue, **row}) for number, row in cells]
    turns = _turns(cells, base, None, faults, notices)
    faults.raise_any()
    if needs_inputs:
        _require_inputs(cells, faults)
    return list(turns.values())


def _require_inputs(rows: Rows, faults: Faults) -> None:
    if not any(name in row for _, row in rows for name in INPUTS):
        kind = "column" if faults.unit == "line" else "key"
        raise FpkdError(f"No row has a {kind} named {' or '.join(INPUTS)}, in {faults.table}. Name it with --column.")


def _prepared(
    rows: Rows, base: Path, chosen: Mapping[str, str], memo: FileMemo | None, faults: Faults, notices: list[str]
) -> Rows:
    """With our columns under our names, and without what only looks like a turn or a label."""
    folder = str(base.resolve())

    def seconds_of(cell: str) -> float | None:
        if not os.path.isfile(path := local_path(cell, folder)):
            return None
        return (checks.fact_of(path, "stated extent", memo) or [0])[0] or 0

    rows = without_summaries(without_more_headers(rows, notices), notices)
    finder = ColumnFinder(rows, str(faults.table), notices, seconds_of)
    finder.find(chosen)
    for _, row in rows:
        row.update({column: "" for column in MARKED_COLUMNS if row.get(column, "").lower() in EMPTY_MARKS})
    spellings: dict[str, str] = {}
    for _, row in rows:
        if dialogue := row.get("dialogue"):
            row["dialogue"] = spellings.setdefault(whole_number(dialogue), dialogue)
    header = finder.found.get("label", "label")
    stands_beside = header.lower() != "emotion" and any("emotion" in row for _, row in rows)
    if "label" not in chosen and not stands_beside:  # beside fpkd's `emotion`, labels are the user's
        drop_own_predictions(rows, header, notices)
    return rows


def _turns(rows: Rows, base: Path, memo: FileMemo | None, faults: Faults, notices: list[str]) -> dict[int, Turn]:
    """By line."""
    folder, classes = str(base.resolve()), classes_of(rows, notices)
    dialogues = {row.get("dialogue") for _, row in rows}
    split_names = {cell: split_of(cell) for cell in {row.get("split", "") for _, row in rows}}
    splits = {row.get("dialogue"): split for _, row in rows[::-1] if (split := split_names[row.get("split", "")])}
    speakers: dict[str, str] = {}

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
            label=classes.get(label := row.get("label", "")),
            label_cell="" if label.lower() == classes.get(label) else label,
            split=split_names[row.get("split", "")] or (splits.get(dialogue) if dialogue else None),
            extra={column: cell for column, cell in row.items() if column not in COLUMNS} | times_alone(row),
        )

    check_decimal_marks(rows, faults)
    checks.check_ids(turns, faults)
    checks.check_order(turns, faults)
    checks.check_numbering(turns, faults)
    checks.check_files(turns, memo, faults)
    _inherit_regions(turns)
    return turns


def _first_spelling(cell: str, seen: dict[str, str]) -> str:
    """`anna`, `Anna` and `Anna.` are one speaker, who must not end up in two folds."""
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
