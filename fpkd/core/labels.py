"""Cells of a table as the labels that their author meant: numbers, classes, and what is neither."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

from fpkd.core.turns import folded

NUMERAL = re.compile(r"[-+\u2212]?(\d{1,30}([.,]\d*)?|[.,]\d+)(e[-+]?\d\d?)?", re.ASCII)
FEW_CLASSES, MANY_CLASSES = 3, 50  # so few numbers are always classes, and more than so many never are

EMPTY_MARKS = {"na", "n/a", "#n/a", "<na>", "nan", "null"}
PLACEHOLDER = re.compile(
    r"[-\u2010-\u2015?._/*\s]+|#\w+[!?]|#div/0!|n\.a\.?|x{2,}|tb[adc]|to ?do|unlabell?ed|unknown|missing"
)
NO_LABEL_NUMBERS = (-1, -100)  # as Hugging Face and torch write it, among classes that are numbered from 0
MISSING_CODE = re.compile(r"-?(9+[78]?|77+|88+)|-[78]|-10*")  # as surveys and statistics programs write it
DOUBT = re.compile(r".*\?.*|\(.*\)|\[.*\]|.*\b(maybe|unsure|not sure|perhaps|probably)\b.*")
SEPARATOR = re.compile(r"[,;/|+&]| or | and ")


def label_number(label: str) -> float | None:
    return float(label.replace(",", ".").replace("\u2212", "-")) if NUMERAL.fullmatch(label) else None


def is_blank(cell: str) -> bool:
    """Whether it is empty, or says only that nothing is known."""
    return not cell or cell.lower() in EMPTY_MARKS or bool(PLACEHOLDER.fullmatch(cell.lower()))


def missing_codes(numbers: Iterable[float]) -> set[float]:
    """Those such as 99 or -9 that lie further from the others than those do from each other, or alone below zero."""
    distinct = set(numbers)
    codes = {number for number in distinct if MISSING_CODE.fullmatch(f"{number:g}")}
    while len(rest := distinct - codes) > 1:
        low, high = min(rest), max(rest)
        near = {code for code in codes if max(low - code, code - high) < max(high - low, 4) and not code < 0 < low}
        if not near or not (codes := codes - near):
            return codes
    return set()


def not_classes(labels: Mapping[str, int]) -> str | None:
    """What to tell the user, if these labels, with their counts, are continuous scores."""
    numbers = {number for label in labels if (number := label_number(label.rstrip(" %"))) is not None}
    if len(numbers) <= FEW_CLASSES or len(numbers) < len(labels) / 2:
        return None
    is_sparse = len(numbers) > MANY_CLASSES or (len(numbers) > 10 and sum(labels.values()) < 3 * len(numbers))
    if all(number.is_integer() for number in numbers) and not is_sparse:
        return None
    return (
        f"the labels are continuous scores ({len(numbers):,} numbers from {min(numbers):g} to {max(numbers):g}), and "
        "not classes. To predict the scores, give `fit` --target label. Or sort them into named classes, such as low "
        "and high, in the manifest or with --label-map."
    )


def classes_in(cells: Iterable[str]) -> dict[str, str | None]:
    """The class that each cell stands for. None for a placeholder, a doubt, or several classes at once."""
    names = {cell: " ".join(cell.lower().split()) for cell in cells if cell and cell.lower() not in EMPTY_MARKS}
    known = set(map(folded, names.values()))

    numbers = {number for name in names.values() if (number := label_number(name)) is not None}
    is_numbered = numbers >= {0, 1, 2} and numbers <= {*NO_LABEL_NUMBERS, *range(len(numbers))}
    # Classes may well be numbered -1, 1 and 2, or 1, 2 and 9.
    codes = {code for code in missing_codes(numbers) if code > 9 or code < -1} | set(
        NO_LABEL_NUMBERS if is_numbered else ()
    )

    def is_class(name: str) -> bool:
        if label_number(name) in codes:
            return False
        parts = [folded(part) for part in SEPARATOR.split(name)]
        if label_number(name) is not None or (not name.strip("-") and "+" in known):
            return True
        return not (
            PLACEHOLDER.fullmatch(name) or DOUBT.fullmatch(name) or (len(parts) > 1 and known.issuperset(parts))
        )

    def meaning(name: str) -> str | float:
        return folded(name).strip("!*'\"") or name if (number := label_number(name)) is None else number

    spellings: dict[str | float, str] = {}
    for name in sorted(filter(is_class, names.values()), key=lambda name: len(unicodedata.normalize("NFKC", name))):
        spellings.setdefault(meaning(name), name)
    return {cell: spellings[meaning(name)] if is_class(name) else None for cell, name in names.items()}
