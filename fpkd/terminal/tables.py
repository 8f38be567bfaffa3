"""One table, as terminal text, Markdown, CSV or LaTeX."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fpkd.core.spreadsheet import write_rows

Format = Literal["terminal", "markdown", "csv", "latex"]
STYLES = {"terminal": "simple", "markdown": "pipe", "latex": "latex_booktabs"}
MARKDOWN_SPECIAL = re.compile(r"[\\|`*\[\]<>&]|(?<!\w)_|_(?!\w)")


class Spread(NamedTuple):
    mean: float
    sd: float | None  # None for one seed
    decimals: int = 2

    def __str__(self) -> str:
        return " ± ".join(f"{number:z.{self.decimals}f}" for number in (self.mean, self.sd) if number is not None)


class Interval(NamedTuple):
    mean: float
    low: float | None
    high: float | None
    decimals: int = 2

    def __str__(self) -> str:
        mean, *ends = (f"{number:+.{self.decimals}f}" for number in self[:-1] if number is not None)
        return f"{mean} ({' to '.join(ends) or 'too few dialogues'})"


Cell = str | int | float | Spread | Interval | None


@dataclass
class Table:
    header: list[str]
    rows: Sequence[Sequence[Cell]]
    above: list[str] = field(default_factory=list)
    below: list[str] = field(default_factory=list)

    def show(self, form: Format = "terminal") -> None:
        """In the other formats the notes go to standard error, so that the table alone can be saved to a file."""
        notes = sys.stdout if form == "terminal" else sys.stderr
        used = [place for place in range(len(self.header)) if any(row[place] is not None for row in self.rows)]
        columns = [(self.header[place], [row[place] for row in self.rows]) for place in used]
        print(*self.above, "", sep="\n", file=notes, flush=True)
        if form == "csv":
            split = [part for column in columns for part in _numeric(*column)]
            write_rows(sys.stdout, [title for title, _ in split], zip(*(cells for _, cells in split), strict=True))
        elif columns:
            from tabulate import tabulate

            header, *rows = zip(*([_text(c, form) for c in (title, *cells)] for title, cells in columns), strict=True)
            sides = ["left" if any(isinstance(c, str) for c in cells) else "right" for _, cells in columns]
            print(tabulate(rows, header, STYLES[form], colalign=sides, disable_numparse=True), flush=True)
        print("", *self.below, sep="\n", file=notes)


def _text(cell: Cell, form: Format) -> str:
    if isinstance(cell, str):
        line = " ".join("".join(c if c.isprintable() else " " for c in cell).split())
        return MARKDOWN_SPECIAL.sub(r"\\\g<0>", line) if form == "markdown" else line
    if isinstance(cell, int):
        return f"{cell:,}"
    return "" if cell is None else f"{cell:.2f}" if isinstance(cell, float) else str(cell)


def _numeric(title: str, cells: list[Cell]) -> list[tuple[str, list[object]]]:
    """A spread or an interval becomes a column for each of its numbers."""
    if not (sample := next((cell for cell in cells if isinstance(cell, tuple)), None)):
        return [(title, list(cells))]
    return [
        (
            f"{title} {part}" if place else title,
            [_rounded(cell[place]) if isinstance(cell, tuple) else None for cell in cells],
        )
        for place, part in enumerate(sample._fields[:-1])
    ]


def _rounded(number: float | None) -> float | None:
    return None if number is None else round(number, 4)
