"""Tables as people save them: CSV with any usual separator, or JSON Lines."""

import csv
import io
import itertools
import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import ftfy

from fpkd.errors import FpkdError

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 20
PROBLEMS_SHOWN = 20
TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:[.,]\d*)?(?:[eE][+-]?\d\d?)?|[.,]\d+)")

Row = dict[str, str]


class Problems:
    """Gathers a file's faults, so that its owner can mend them all in one go."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._found: list[tuple[int, str]] = []

    def add(self, line: int, problem: str) -> None:
        self._found.append((line, problem))

    def raise_any(self) -> None:
        if self._found:
            lines = [f"  line {line}: {problem}" for line, problem in sorted(self._found)[:PROBLEMS_SHOWN]]
            if len(self._found) > PROBLEMS_SHOWN:
                lines.append(f"  and {len(self._found) - PROBLEMS_SHOWN} more")
            raise FpkdError("\n".join([f"Can't use {self._path}:", *lines]))


def read_text(path: Path) -> str:
    try:
        return ftfy.guess_bytes(path.read_bytes())[0].removeprefix("\ufeff")
    except (OSError, UnicodeError) as error:
        raise FpkdError(f"Can't read {path}: {error}") from error


def read_rows(
    path: Path, columns: Mapping[str, str], one_of: Collection[str], problems: Problems
) -> list[tuple[int, Row]]:
    """Each row that is not empty, with its line number and its cells stripped.

    `columns` maps headers in lower case to the names that rows use; other headers stay as typed. The header is the
    first line that has `one_of` those names.
    """
    text = read_text(path)
    if text.lstrip().startswith("{"):
        rows = list(_json_rows(text, columns, problems))
    else:
        rows = list(_csv_rows(text, columns, one_of, problems))
    rows = [(line, row) for line, row in rows if any(row.values())]
    if not any(name in row for _, row in rows for name in one_of):
        problems.raise_any()
        beginning = text[:60].partition("\n")[0].strip()
        raise FpkdError(
            f"{path} has no rows under a column named {' or '.join(one_of)}: it begins {beginning!r}. "
            "It should be a table with a header, saved as CSV, TSV or JSON Lines."
        )
    return rows


def parse_seconds(cell: str) -> float | None:
    """From `83.5`, `83,5`, `1:23.5` or `00:01:23,500`. None if it is none of these."""
    if not (match := TIME.fullmatch(cell)):
        return None
    hours, minutes, seconds = match.groups("0")
    return round(3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", ".")), 6)


def _names(headers: Collection[str], columns: Mapping[str, str]) -> list[str]:
    """A header such as Emotion stands for its column only where that column is not there under its own name."""
    folded = [header.strip().lower() for header in headers]
    return [
        columns[key] if key in columns and (columns[key] == key or columns[key] not in folded) else header.strip()
        for header, key in zip(headers, folded, strict=True)
    ]


def _header(lines: list[str], columns: Mapping[str, str], one_of: Collection[str]) -> tuple[int, str, list[str]] | None:
    """How many lines stand above it, its separator, and its columns' names."""
    for (skipped, line), separator in itertools.product(enumerate(lines[:HEADER_WITHIN_LINES]), SEPARATORS):
        names = _names(next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), []), columns)
        if any(name in one_of for name in names):
            return skipped, separator, names
    return None


def _csv_rows(
    text: str, columns: Mapping[str, str], one_of: Collection[str], problems: Problems
) -> Iterator[tuple[int, Row]]:
    lines = io.StringIO(text, newline=None).readlines()
    if not (header := _header(lines, columns, one_of)):
        return
    skipped, separator, names = header
    for name in sorted({name for name in names if name and names.count(name) > 1}):
        problems.add(skipped + 1, f"there are two columns named {name!r}")
    if len(names) == 1:
        separator = "\0"  # with one column, a comma belongs to the text

    reader = csv.reader(lines[skipped + 1 :], delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        line = skipped + reader.line_num + 2
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            problems.add(line, f'a quotation mark is out of place ({error}); inside a quoted cell, write " as ""')
            continue
        if any(cells[len(names) :]):
            problems.add(line, f"{len(cells)} cells under {len(names)} columns; quote text that has a {separator!r}")
        elif len(names) == 1 or _names(cells, columns) != names:  # files joined end to end repeat their header
            yield line, {name: cell for name, cell in itertools.zip_longest(names, cells, fillvalue="") if name}


def _json_rows(text: str, columns: Mapping[str, str], problems: Problems) -> Iterator[tuple[int, Row]]:
    for line, content in enumerate(io.StringIO(text, newline=None), 1):
        if not content.strip():
            continue
        try:
            record = json.loads(content, parse_int=str, parse_float=str, parse_constant=lambda _: None)
            cells = [v if isinstance(v, str) else "" if v is None else json.dumps(v) for v in record.values()]
        except (ValueError, AttributeError):
            problems.add(line, "this is not one JSON object, as each line of JSON Lines must be")
            continue
        yield line, dict(zip(_names(record, columns), map(str.strip, cells), strict=True))
