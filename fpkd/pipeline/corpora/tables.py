"""Tables as people save them: CSV with any usual separator, or JSON Lines."""

import contextlib
import csv
import functools
import heapq
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import chardet
from ftfy.fixes import fix_surrogates

from fpkd.core.errors import FpkdError
from fpkd.pipeline.limits import MAX_TABLE_CELLS, MAX_TABLE_LINES, MAX_TEXT_FILE_BYTES

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 20
TELLING_LINES = 2000  # outside ASCII, from which the encoding is told
NEAR_TIE = 0.85  # of the best guess's confidence; Windows-1252 wins these, as it is by far the most common
# Those that spreadsheets and editors save. With rarer ones to choose from, more short Western files are refused.
LIKELY_ENCODINGS = (
    "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp437 "
    "cp874 cp932 big5 euc_jp euc_kr gb18030 iso-8859-9 koi8-r mac_roman shift_jis"
)
SHOWN_OF_A_KIND = 5
SHOWN_OF_A_CELL = 80  # characters
TIME = re.compile(r"(?:(?:(\d{1,9}):)?(\d{1,9}):)?(\d{1,18}(?:[.,]\d*)?(?:[eE][+-]?\d\d?)?|[.,]\d+)")
NO_VALUE = ("None", "nan", "<NA>", "NaT")  # how Python, NumPy and pandas print theirs

# How R, pandas, Excel and databases write an empty cell.

Row = dict[str, str]


class Faults:
    """Gathers a table's faults, so that its owner can mend them all in one go."""

    def __init__(self, table: Path | str, unit: str = "line") -> None:
        self.table, self.unit = table, unit
        self.places: dict[int, str] = {}  # of rows that are not a file's lines
        self._found: dict[str, list[tuple[int, tuple[object, ...]]]] = {}

    def where(self, line: int) -> str:
        return self.places.get(line) or f"{self.unit} {line}"

    def add(self, line: int, kind: str, *values: object) -> None:
        """`kind` is the message, with a `{}` for each value."""
        self._found.setdefault(kind, []).append((line, values))

    def raise_any(self, *notes: str) -> None:
        """Shows the first few of each kind, so that a fault of every row hides no other."""
        shown = []
        for kind, found in self._found.items():
            first = heapq.nsmallest(SHOWN_OF_A_KIND, found, key=lambda problem: problem[0])
            shown += [(line, kind.format(*map(_shortened, values))) for line, values in first]
            if more := len(found) - len(first):
                shown[-1] = shown[-1][0], f"{shown[-1][1]} (and {more:,} more like it)"
        if shown:
            lines = [f"  {self.where(line)}: {problem}" for line, problem in sorted(shown)]
            raise FpkdError("\n".join([f"Can't use {self.table}:", *lines, *notes]))


def _shortened(value: object) -> object:
    return f"{value[:SHOWN_OF_A_CELL]}..." if isinstance(value, str) and len(value) > SHOWN_OF_A_CELL else value


def require_file(path: Path, most_bytes: int, kind: str) -> None:
    try:
        if path.stat().st_size > most_bytes:
            raise FpkdError(f"Can't read {path}: {kind} may have up to {most_bytes // 10**6} MB.")
        if not path.is_file():  # a pipe or a device may never end
            raise FpkdError(f"Can't read {path}: it is not a file.")
        path.open("rb").close()
    except OSError as error:
        raise FpkdError(f"Can't read {path}: {error}") from error


def read_text(path: Path) -> str:
    """Unicode, or Windows-1252 as Excel saves it. In a few words, other encodings can't be told apart for sure."""
    require_file(path, MAX_TEXT_FILE_BYTES, "a text file")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise FpkdError(f"Can't read {path}: {error}") from error
    telling = b"".join(itertools.islice((line for line in io.BytesIO(content) if not line.isascii()), TELLING_LINES))
    guesses = chardet.detect_all(telling, include_encodings=LIKELY_ENCODINGS.split(), ignore_threshold=True)
    tied = [guess["encoding"] for guess in guesses if guess["confidence"] >= NEAR_TIE * guesses[0]["confidence"]]
    encoding = "Windows-1252" if "Windows-1252" in tied else tied[0] or "utf-8"
    with contextlib.suppress(UnicodeError):
        text = content.decode(encoding)
        if encoding.lower().startswith("utf") or ("\0" not in text and text == content.decode("cp1252")):
            return text.removeprefix("\ufeff")
    raise FpkdError(
        f"Can't read {path}: it does not look like text in UTF-8, UTF-16 or Windows-1252. "
        "Text must be saved as UTF-8, and a spreadsheet saved as CSV or .xlsx."
    )


def read_rows(
    path: Path,
    columns: Mapping[str, str],
    one_of: Collection[str],
    faults: Faults,
    *,
    whole: bool = False,
    meaning: Callable[[str], str | None] | None = None,
) -> list[tuple[int, Row]]:
    """Each row that is not empty, with its line number and its cells stripped.

    `columns` maps headers in lower case to the names that rows use; other headers stay as typed. The header must have
    `one_of` those names, or one whose `meaning` is that. A row that ends early gets empty cells, unless rows must be
    `whole`.
    """
    means = functools.cache(meaning or (lambda name: name if name in (*columns.values(), *one_of) else None))
    text = read_text(path)
    if max(text.count("\n"), text.count("\r")) > MAX_TABLE_LINES:
        raise FpkdError(f"{path} has more than {MAX_TABLE_LINES:,} lines, which is the limit. Divide it.")
    lines = io.StringIO(text, newline=None).readlines()
    found = (
        _json_rows(lines, columns, faults)
        if re.match(r"\s*{", text)
        else _csv_rows(lines, columns, _header(lines, columns, one_of, means), faults, whole)
    )
    rows = [(line, row) for line, row in found if any(row.values())]
    if not any(means(name) in one_of for _, row in rows for name in row):
        faults.raise_any()
        beginning = text[:60].partition("\n")[0].strip()
        raise FpkdError(
            f"{path} has no rows under a column named {' or '.join(one_of)}: it begins {beginning!r}. "
            "It should be a table with a header, saved as CSV, TSV or JSON Lines."
        )
    return rows


def row_of(record: Mapping[str, object], columns: Mapping[str, str]) -> Row:
    """A JSON object's or a dictionary's values, as the cells of a CSV file would spell them."""
    return dict(zip(column_names(list(map(str, record)), columns), map(cell_of, record.values()), strict=True))


def cell_of(value: object) -> str:
    if isinstance(value, str):
        return fix_surrogates(value).strip()  # half of an emoji can't be encoded
    if isinstance(value, bool | list | tuple | dict):
        return json.dumps(value, default=str)
    if isinstance(value, float) and value.is_integer():  # pandas makes 7.0 of 7 in a column with gaps
        return str(int(value))
    return "" if str(value) in NO_VALUE else str(value)


def parse_seconds(cell: str) -> float | None:
    """From `83.5`, `83,5`, `1:23.5` or `00:01:23,500`. None if it is none of these."""
    if not (match := TIME.fullmatch(cell)):
        return None
    hours, minutes, seconds = match.groups("0")
    return round(3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", ".")), 6)


def column_names(headers: Collection[str], columns: Mapping[str, str]) -> list[str]:
    return [columns.get(header.strip().lower(), header.strip()) for header in headers]


class Header(NamedTuple):
    skipped: int  # lines above it
    separator: str
    names: list[str]


def _header(
    lines: list[str], columns: Mapping[str, str], one_of: Collection[str], means: Callable[[str], str | None]
) -> Header | None:
    """The line with the most columns that we know, as a title may name one too."""
    found = []
    for (skipped, line), separator in itertools.product(enumerate(lines[:HEADER_WITHIN_LINES]), SEPARATORS):
        cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
        if any(means(name) in one_of for name in column_names(cells, columns)):
            found.append(Header(skipped, separator, column_names(cells, columns)))
    return max(found, key=lambda header: len(set(map(means, header.names)) - {None}), default=None)


def _csv_rows(
    lines: list[str], columns: Mapping[str, str], header: Header | None, faults: Faults, whole: bool
) -> Iterator[tuple[int, Row]]:
    if not header:
        return
    skipped, separator, names = header
    if len(names) * len(lines) > MAX_TABLE_CELLS:
        faults.add(skipped + 1, "a table may have up to {:,} cells; drop columns, or divide it", MAX_TABLE_CELLS)
        return
    for name, count in Counter(names).items():
        if name and count > 1:
            faults.add(skipped + 1, "there are two columns named {!r}", name)
    if len(names) == 1:
        separator = "\0"  # with one column, a comma belongs to the text

    reader = csv.reader(lines[skipped + 1 :], delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        line = skipped + reader.line_num + 2
        try:
            cells = list(map(str.strip, next(reader)))
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                faults.add(line, "a cell is too long, or its closing quotation mark is missing")
            else:
                faults.add(line, 'a quotation mark is out of place ({}); inside a quoted cell, write " as ""', error)
            continue
        if any(cells[len(names) :]):
            faults.add(line, "{} cells under {} columns; quote text that has a {!r}", len(cells), len(names), separator)
        elif whole and any(cells) and any(names[len(cells) :]):
            faults.add(line, "the row is cut short: {} cells under {} columns", len(cells), len(names))
        elif not _repeats_header(cells, names, columns):
            yield line, {name: cell for name, cell in itertools.zip_longest(names, cells, fillvalue="") if name}


def _repeats_header(cells: list[str], names: list[str], columns: Mapping[str, str]) -> bool:
    """As in files that were joined end to end, each with its own byte-order mark."""
    if len(cells) != len(names) or len(names) == 1 or (cells[1] != names[1] and cells[1].lower() not in columns):
        return False
    return column_names([cells[0].lstrip("\ufeff").strip('"'), *cells[1:]], columns) == names


def _json_rows(lines: list[str], columns: Mapping[str, str], faults: Faults) -> Iterator[tuple[int, Row]]:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    for line, content in enumerate(lines, 1):
        if not content.strip():
            continue
        try:
            record = decoder.decode(content.lstrip("\ufeff"))
        except (ValueError, RecursionError):
            record = None
        if isinstance(record, dict):
            yield line, row_of(record, columns)
        else:
            faults.add(line, "this is not one JSON object, as each line of JSON Lines must be")
