"""Finding the runs that learned from, or list, turns that are to be forgotten."""

import csv
import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from fpkd.spreadsheet import as_typed

SEEN_DIGITS = 16  # of a key, as a run's record keeps them


@dataclass(frozen=True)
class Traces:
    """How a run shows that it had their turns."""

    keys: Collection[str]  # these find the same recordings under any dataset's name
    untouched: Mapping[str, set[str]]  # by dataset, the ids of the only turns that are known to be clear of them
    namesakes: Collection[str]  # the datasets in which their name means somebody else
    is_theirs: Callable[[str, str], bool]  # given a speaker and a dialogue

    def runs(self, parent: Path) -> list[Path]:
        """The folders that `evaluate` wrote are among them."""
        folders = {path.parent for name in ("run.json", "predictions.csv") for path in parent.rglob(name)}
        return sorted(filter(self._are_in, folders))

    def _are_in(self, run: Path) -> bool:
        try:
            if (run / "run.json").exists():
                record = json.loads((run / "run.json").read_bytes())
                ids = {turn for fold in record["folds"] for turns in fold.values() for turn in turns}
                if not ids <= self.untouched.get(record["dataset"], ids):
                    return True
                if not {key[:SEEN_DIGITS] for key in self.keys}.isdisjoint(record["seen"]):
                    return True
                if record["dataset"] in self.namesakes:
                    return False
            with (run / "predictions.csv").open(encoding="utf-8", newline="") as file:
                rows = csv.DictReader(file)
                return any(self.is_theirs(as_typed(row.get("speaker")), as_typed(row.get("dialogue"))) for row in rows)
        except (OSError, ValueError, KeyError, TypeError, csv.Error):  # it can't be ruled out
            return True
