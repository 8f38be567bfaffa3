"""Finding the runs that learned from, or list, turns that are to be forgotten."""

import csv
import json
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from fpkd.spreadsheet import FORMULA

SEEN_DIGITS = 16  # of a key, as a run's record keeps them


def runs_to_refit(
    runs: Path, untouched: Mapping[str, set[str]], keys: Collection[str], is_theirs: Callable[[str, str], bool]
) -> list[Path]:
    """A run is in the clear only if all its turns are among the `untouched` ids of its dataset, where those are given.

    `keys` finds the same recordings under another dataset's name. `is_theirs` takes a speaker and a dialogue, and finds
    the folders that `evaluate` wrote.
    """
    beginnings = {key[:SEEN_DIGITS] for key in keys}
    found = {path.parent for path in runs.rglob("run.json") if _learned(path, untouched, beginnings)}
    return sorted(found | {path.parent for path in runs.rglob("predictions.csv") if _lists(path, is_theirs)})


def _learned(path: Path, untouched: Mapping[str, set[str]], beginnings: set[str]) -> bool:
    try:
        record = json.loads(path.read_bytes())
        ids = {turn for fold in record["folds"] for turns in fold.values() for turn in turns}
        return not ids <= untouched.get(record["dataset"], ids) or not beginnings.isdisjoint(record["seen"])
    except (ValueError, KeyError, TypeError):  # it can't be ruled out
        return True


def _lists(path: Path, is_theirs: Callable[[str, str], bool]) -> bool:
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        try:
            return any(is_theirs(_typed(r.get("speaker")), _typed(r.get("dialogue"))) for r in csv.DictReader(file))
        except csv.Error:
            return True


def _typed(cell: str | None) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    return cell[1:] if cell and cell[0] == "'" and FORMULA.match(cell[1:]) else cell or ""
