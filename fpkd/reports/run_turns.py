"""The turns that a run predicted: their labels and probabilities, joined to what was said and by whom."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpkd.core.errors import FpkdError
from fpkd.core.spreadsheet import as_typed
from fpkd.heads.run import TABLE, StoredPredictions
from fpkd.pipeline.corpora.tables import Faults, Row, read_rows

DESCRIPTION = ("speaker", "text", "modalities")
SAME_CONFIDENCE = 1e-5  # the table has six decimals


class RunTurn(NamedTuple):
    id: str
    dialogue: str
    label: str | None
    split: str  # empty with no label
    speaker: str = ""
    text: str = ""
    modalities: str | None = None  # joined by +; None where the table has lost the turn


def read_turns(run: Path) -> tuple[list[RunTurn], NDArray[np.float32]]:
    """In spoken order, with their probabilities, `[seeds, turns, classes]`.

    A spreadsheet may have sorted the table or rewritten its ids. So a turn takes the only row with its id, or else
    the row in its own place if that has its confidence, or else none.
    """
    stored = StoredPredictions.load(run)
    probabilities, rows = stored.by_seed, _table(run / TABLE)
    counts = Counter(row.get("id") for row in rows)
    by_id = {as_typed(row["id"]): row for row in rows if "id" in row and counts[row["id"]] == 1}
    confidences = probabilities.mean(0).max(1)

    def turn(place: int, turn_id: str, dialogue: str, label: str | None, split: str) -> RunTurn:
        row = by_id.get(turn_id)
        if row is None and place < len(rows) and _has_confidence(rows[place], confidences[place]):
            row = rows[place]
        if row is None or "modalities" not in row:
            return RunTurn(turn_id, dialogue, label, split)
        return RunTurn(turn_id, dialogue, label, split, *(as_typed(row.get(name, "")) for name in DESCRIPTION))

    return [turn(place, *fact) for place, fact in enumerate(stored.turns)], probabilities


def _table(path: Path) -> list[Row]:
    """As much of it as can be read. The scores need none of it."""
    try:
        return [row for _, row in read_rows(path, {}, ["id"], Faults(path))]
    except FpkdError:
        return []


def _has_confidence(row: Row, confidence: float) -> bool:
    try:
        return abs(float(row.get("confidence", "").replace(",", ".")) - confidence) < SAME_CONFIDENCE
    except ValueError:
        return False
