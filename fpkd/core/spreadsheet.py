"""CSV files that are safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

FORMULA = re.compile(r"(?![+-]?\d*\.?\d+(e[+-]?\d+)?$)\s*[=+\-@]|[\t\r]")  # a signed number is not one


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        write_rows(file, header, rows)


def write_rows(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    writer = csv.writer(file)
    writer.writerow(map(_inert, header))
    writer.writerows(map(_inert, row) for row in rows)


def as_typed(cell: str | None) -> str:
    """Without the apostrophe that `write_rows` put before it."""
    return cell[1:] if cell and cell[0] == "'" and FORMULA.match(cell[1:]) else cell or ""


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell
