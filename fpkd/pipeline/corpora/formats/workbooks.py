"""Excel's workbooks. Cells are spelt as a CSV file of the sheet would have them, but with all their digits."""

import datetime
import itertools
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from xml.parsers.expat import errors

import openpyxl
from openpyxl.utils import get_column_letter, range_boundaries
from openpyxl.utils.datetime import to_excel
from openpyxl.utils.escape import unescape

from fpkd.core.errors import FpkdError, choices
from fpkd.pipeline.corpora.columns import Rows, split_of
from fpkd.pipeline.corpora.formats.entities import HEAD_BYTES, refuse_entities
from fpkd.pipeline.corpora.tables import HEADER_WITHIN_LINES, Faults, cell_of, column_names, require_file
from fpkd.pipeline.limits import MAX_TABLE_CELLS, MAX_TABLE_LINES, MAX_WORKBOOK_PARTS, MAX_XML_BYTES

# openpyxl tells of neither while it streams a sheet, and otherwise it makes an object for each cell of a merged range.
MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3}\d{1,7}:[A-Z]{1,3}\d{1,7})""")
UNCALCULATED = re.compile(
    rb'<c r="([A-Z]{1,3}\d{1,7})"(?![^<>]*t="str")[^<>]*><f[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
UNFINISHED = [errors.codes[errors.XML_ERROR_NO_ELEMENTS], errors.codes[errors.XML_ERROR_UNCLOSED_TOKEN]]
FORMULA = "\0"  # stands for a formula that has no value
HOURS_AND_MINUTES = re.compile(r"(\[\$[^\]]*\])?\[?hh?\]?:mm(;@)?", re.IGNORECASE)

Grid = dict[int, dict[int, str]]  # the filled cells, by row and column from 1
Meaning = Callable[[str], str | None]


class Sheet(NamedTuple):
    name: str
    header: int
    names: dict[int, str]
    known: frozenset[str]  # the names that stand for columns of ours
    cells: Grid


def workbook_rows(
    path: Path,
    columns: Mapping[str, str],
    one_of: Collection[str],
    means: Meaning,
    chosen: str | None,
    faults: Faults,
    notices: list[str],
) -> Rows:
    """Of the `chosen` sheets, or else of those that have the most columns of ours."""
    grids = _grids(path, chosen)
    found = [sheet for name, grid in grids.items() if (sheet := _sheet(name, grid, columns, one_of, means))]
    if not found:
        raise FpkdError(
            f"{path} has no rows under a column named {' or '.join(one_of)}, in the sheets {', '.join(grids)}. "
            "Name the column with --column."
        )
    sheets = found if chosen else _alike(found, path)
    if len(grids) > 1:
        names = ", ".join(sheet.name for sheet in sheets)
        notices.append(f"Reading {names}, of {len(grids)} sheets. Choose otherwise with --column sheet=NAME.")

    rows: Rows = []
    homes: dict[str, str] = {}  # each dialogue's sheet
    above = 0
    for sheet in sheets:
        faults.places[above + sheet.header] = f"sheet {sheet.name!r}, row {sheet.header}"
        for name, count in Counter(sheet.names.values()).items():
            if count > 1:
                faults.add(above + sheet.header, "there are two columns named {!r}", name)
        dialogue = next((name for name in sorted(sheet.known) if means(name) == "dialogue"), "")
        for number, row in _rows(sheet, above, faults):
            rows.append((number, {"sheet": sheet.name, **row} if len(sheets) > 1 else row))
            if (own := row.get(dialogue)) and homes.setdefault(own, sheet.name) != sheet.name:
                kind = "the dialogue {!r} is in the sheet {!r} too; rename it, or choose with --column sheet=NAME"
                faults.add(number, kind, own, homes[own])
        above += max(sheet.cells)
    return rows


def _rows(sheet: Sheet, above: int, faults: Faults) -> Iterator[tuple[int, dict[str, str]]]:
    for number, cells in sorted(sheet.cells.items()):
        if number <= sheet.header or cells == sheet.cells[sheet.header]:
            continue
        faults.places[above + number] = f"sheet {sheet.name!r}, row {number}"
        row = {name: cells.get(column, "") for column, name in sheet.names.items()}
        for column, name in sheet.names.items():
            if row[name] == FORMULA:
                row[name] = ""
                kind = "the formula in {} has no saved value; open the workbook in a spreadsheet program and save it"
                faults.add(above + number, kind, f"{get_column_letter(column)}{number}")
        if any(row.values()):
            yield above + number, row


def _sheet(name: str, grid: Grid, columns: Mapping[str, str], one_of: Collection[str], means: Meaning) -> Sheet | None:
    """Its header is the row with the most columns that we know, as a title may name one too."""
    found = []
    for number in sorted(grid)[:HEADER_WITHIN_LINES]:
        names = dict(zip(grid[number], column_names(grid[number].values(), columns), strict=True))
        if any(means(own) in one_of for own in names.values()) and number < max(grid):
            found.append(
                Sheet(name, number, dict(sorted(names.items())), frozenset(filter(means, names.values())), grid)
            )
    return max(found, key=lambda s: (len(set(map(means, s.known))), len(set(s.names.values()))), default=None)


def _alike(sheets: list[Sheet], path: Path) -> list[Sheet]:
    best = max(sheets, key=lambda sheet: len(sheet.known))
    alike = [s for s in sheets if s.known == best.known or (split_of(s.name) and split_of(best.name))]
    rivals = [(best, s, "have different columns") for s in sheets if s not in alike and len(s.known) == len(best.known)]
    contents = {sheet.name: _contents(sheet) for sheet in alike} if len(alike) > 1 else {}
    for first, second in itertools.combinations(alike, 2):
        own, other = contents[first.name], contents[second.name]
        if 2 * len(own & other) > min(len(own), len(other)) and not split_of(first.name):
            rivals.append((first, second, "have much the same turns"))
    for first, second, why in rivals:
        raise FpkdError(
            f"Can't use {path}: the sheets {first.name!r} and {second.name!r} {why}. "
            "Choose with --column sheet=NAME, or several with commas."
        )
    return alike


def _contents(sheet: Sheet) -> set[tuple[str, ...]]:
    """Without the labels, in which two raters' copies differ."""
    columns = [c for c, name in sheet.names.items() if name in sheet.known and not re.search("(?i)emo|label", name)]
    return {tuple(cells.get(c, "") for c in columns) for number, cells in sheet.cells.items() if number > sheet.header}


def _grids(path: Path, chosen: str | None) -> dict[str, Grid]:
    require_file(path, MAX_XML_BYTES, "a workbook")
    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            _check(archive, path)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            titles = {sheet.title.lower(): sheet for sheet in book.worksheets}
            wanted = [chosen] if chosen and chosen.lower() in titles else chosen.split(",") if chosen else []
            for name in wanted:
                if name.strip().lower() not in titles:
                    raise FpkdError(f"{path} has no sheet {name!r}. {choices(name, book.sheetnames)}")
            sheets = [titles[name.strip().lower()] for name in wanted]
            budget = _Budget(path)
            return {
                sheet.title: _grid(sheet, archive.read(sheet._worksheet_path), budget)
                for sheet in sheets or [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            }
    except FpkdError:
        raise
    except Exception as error:  # openpyxl lets through whatever a damaged part raises
        raise FpkdError(
            f"Can't read {path} as a workbook: {error}. It may be damaged, have a password, or be in another format. "
            "Save it again as .xlsx or CSV."
        ) from error


def _check(archive: zipfile.ZipFile, path: Path) -> None:
    """zipfile unpacks no more than the size that the archive states."""
    parts = archive.infolist()
    if len(parts) > MAX_WORKBOOK_PARTS or sum(part.file_size for part in parts) > MAX_XML_BYTES:
        raise FpkdError(
            f"Can't read {path}: unpacked, a workbook may have up to {MAX_XML_BYTES // 10**6} MB "
            f"in {MAX_WORKBOOK_PARTS:,} parts. Save the sheet as CSV."
        )
    for part in parts:
        with archive.open(part) as stream:
            head = stream.read(HEAD_BYTES)
        try:
            refuse_entities(head, path)
        except SyntaxError as error:
            if len(head) == HEAD_BYTES and getattr(error, "code", None) in UNFINISHED:
                raise  # any other is a picture, or XML that openpyxl will refuse


class _Budget:
    """Counts empty rows and cells too, as a small file can name very many."""

    def __init__(self, path: Path) -> None:
        self._path, self._rows, self._cells, self._characters = path, 0, 0, 0

    def spend(self, sheet: str, rows: int, cells: int, characters: int = 0) -> None:
        self._characters += characters  # a text is stored once, however many cells have it
        if self._characters > MAX_XML_BYTES:
            raise FpkdError(f"Can't read {self._path}: its cells may hold up to {MAX_XML_BYTES // 10**6} MB of text.")
        self._rows, self._cells = self._rows + rows, self._cells + cells
        if self._rows > MAX_TABLE_LINES or self._cells > MAX_TABLE_CELLS:
            raise FpkdError(
                f"Can't read {self._path}: with the sheet {sheet!r} it has more than {MAX_TABLE_LINES:,} rows or "
                f"{MAX_TABLE_CELLS:,} cells, which is the limit. Delete what lies beyond the table, or divide it."
            )


def _grid(sheet: Any, xml: bytes, budget: _Budget) -> Grid:
    merged = [range_boundaries(span.decode()) for span in MERGED.findall(xml)]
    budget.spend(sheet.title, 0, sum(abs((right - left + 1) * (end - top + 1)) for left, top, right, end in merged))
    sheet.reset_dimensions()  # which some programs state wrongly
    grid: Grid = {}
    for number, cells in enumerate(sheet.iter_rows(), 1):
        used = [cell for cell in cells if cell.value is not None]
        budget.spend(sheet.title, 1, len(cells), sum(len(cell.value) for cell in used if isinstance(cell.value, str)))
        if filled := {cell.column: text for cell in used if (text := _spelt(cell))}:
            grid[number] = filled
    for name in UNCALCULATED.findall(xml):
        column, number, *_ = range_boundaries(name.decode())
        grid.setdefault(number, {})[column] = FORMULA
    for left, top, _, end in merged:  # a value holds for the rows that it spans, and stays in its own column
        if value := grid.get(top, {}).get(left):
            budget.spend(sheet.title, 0, 0, len(value) * min(abs(end - top), len(grid)))
            for number in filter(grid.__contains__, range(top + 1, end + 1)):
                grid[number][left] = value
    return grid


def _spelt(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):
        return "" if cell.data_type == "e" and value == "#N/A" else cell_of(unescape(value))
    if isinstance(value, datetime.datetime) and value.year <= 1904:  # a time of more than a day, or with day zero
        value = datetime.timedelta(days=to_excel(value, cell.parent.parent.epoch))
    if isinstance(value, datetime.date):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        return _time(value.total_seconds(), cell.number_format)
    if isinstance(value, float):
        value = float(f"{value:.15g}")  # Excel's own precision, so that 0.1 + 0.2 is 0.3
    text = cell_of(value)
    return text.zfill(len(cell.number_format)) if text.isdecimal() and not cell.number_format.strip("0") else text


def _time(seconds: float, shown_as: str) -> str:
    """Excel takes a typed 1:23 for hours and minutes, and goes on showing 1:23."""
    minutes, milliseconds = divmod(round(1000 * abs(seconds)), 60_000)
    text = f"{'-' * (seconds < 0)}{minutes // 60}:{minutes % 60:02}"
    if not milliseconds and HOURS_AND_MINUTES.fullmatch(shown_as):
        return text
    return f"{text}:{milliseconds / 1000:06.3f}".removesuffix(".000")
