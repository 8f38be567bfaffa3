"""What a run's page says of the turns that were scored. Scores are in percent, and are means over the seeds."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpkd.core.errors import FpkdError
from fpkd.core.spreadsheet import as_typed
from fpkd.heads.run import TABLE, StoredPredictions
from fpkd.heads.scoring.metrics import PERCENTILES, bins_of, f1_of, resampled, tallies_by
from fpkd.pipeline.corpora.tables import Faults, Row, read_rows

DESCRIPTION = ("speaker", "text", "modalities")
SAME_CONFIDENCE = 1e-5  # the table has six decimals

RESAMPLES = 2000
FEWEST_DIALOGUES = 5  # for an interval; with fewer, the draws are too alike and it comes out far too narrow
MISTAKES = 20
EARLIER_TURNS = 3

Interval = tuple[float, float]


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


class Intervals(NamedTuple):
    overall: dict[str, Interval]  # by metric
    classes: dict[str, Interval]  # of F1


class Group(NamedTuple):
    name: str
    turns: int
    weighted_f1: float
    accuracy: float


class Bin(NamedTuple):
    place: int  # from 0 to BINS - 1
    share: float  # of the predictions
    confidence: float
    accuracy: float


class Mistake(NamedTuple):
    turn: RunTurn
    emotion: str
    confidence: float
    earlier: list[RunTurn]


class Analysis:
    def __init__(
        self, turns: Sequence[RunTurn], probabilities: NDArray[np.float32], classes: Sequence[str], split: str
    ) -> None:
        self._all, self._classes = turns, classes
        self._places = [place for place, turn in enumerate(turns) if turn.split == split]
        self.turns = [turns[place] for place in self._places]
        self.dialogues = len({turn.dialogue for turn in self.turns})
        self._probabilities = probabilities[:, self._places]
        self._truth = np.array([classes.index(turn.label) for turn in self.turns], np.intp)

    def intervals(self) -> Intervals:
        if self.dialogues < FEWEST_DIALOGUES:
            return Intervals({}, {})
        sums = resampled(self._tallies([turn.dialogue for turn in self.turns])[1], RESAMPLES)
        by_class, weighted = f1_of(sums)
        _, actual, claimed = np.moveaxis(sums, 2, 0)
        macro = by_class.sum(2) / np.count_nonzero(actual + claimed, axis=2)
        overall = {"weighted_f1": weighted, "macro_f1": macro, "accuracy": _accuracy(sums)}
        drawn = actual[:, 0] > 0  # a draw without the class says nothing of it
        return Intervals(
            {metric: _interval(values) for metric, values in overall.items()},
            {self._classes[c]: _interval(by_class[drawn[:, c], :, c]) for c in np.unique(self._truth)},
        )

    def by(self, names: Sequence[str]) -> list[Group]:
        """The scores of the turns that share a name, the largest group first."""
        distinct, sums = self._tallies(names)
        columns = sums[:, 0, 1].sum(1).astype(int), f1_of(sums)[1].mean(1), _accuracy(sums).mean(1)
        groups = map(Group, distinct, *(column.tolist() for column in columns))
        return sorted(groups, key=lambda group: -group.turns)

    def confusion(self) -> NDArray[np.float64]:
        """Turns, `[label, prediction]`."""
        counts = np.zeros((len(self._classes), len(self._classes)))
        np.add.at(counts, (self._truth, self._probabilities.argmax(2)), 1)
        return counts / len(self._probabilities)

    def calibration(self) -> list[Bin]:
        """Of every seed's predictions together."""
        confidence, is_right = self._probabilities.max(2), self._probabilities.argmax(2) == self._truth
        bins = bins_of(confidence)
        members = {place: bins == place for place in np.unique(bins).tolist()}
        return [
            Bin(place, *(100 * float(values.mean()) for values in (inside, confidence[inside], is_right[inside])))
            for place, inside in members.items()
        ]

    def mistakes(self) -> list[Mistake]:
        """The most confident ones, by the mean of the seeds' probabilities."""
        mean = self._probabilities.mean(0)
        emotions, confidences = mean.argmax(1), mean.max(1)
        wrong = np.flatnonzero(emotions != self._truth)
        worst = wrong[np.argsort(-confidences[wrong], kind="stable")][:MISTAKES]
        return [
            Mistake(self.turns[n], self._classes[emotions[n]], 100 * float(confidences[n]), self._before(n))
            for n in worst.tolist()
        ]

    def _before(self, number: int) -> list[RunTurn]:
        dialogue = self.turns[number].dialogue
        return [turn for turn in self._all[: self._places[number]] if turn.dialogue == dialogue][-EARLIER_TURNS:]

    def _tallies(self, names: Sequence[str]) -> tuple[list[str], NDArray[np.float64]]:
        numbers = {name: number for number, name in enumerate(sorted(set(names)))}
        return list(numbers), tallies_by(np.array([numbers[name] for name in names]), self._truth, self._probabilities)


def _accuracy(sums: NDArray[np.float64]) -> NDArray[np.float64]:
    hits, actual, _ = np.moveaxis(sums.sum(-1), -1, 0)
    return np.asarray(100 * hits / actual)


def _interval(by_seed: NDArray[np.float64]) -> Interval:
    """From `[resamples, seeds]`."""
    low, high = np.percentile(by_seed.mean(1), PERCENTILES)
    return float(low), float(high)
