"""What a run's page says of the turns that were scored. Scores are means over the seeds."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpkd.core.errors import FpkdError
from fpkd.core.spreadsheet import as_typed
from fpkd.core.turns import Turn
from fpkd.heads.predictions import PredictedTurn
from fpkd.heads.run import TABLE, StoredPredictions
from fpkd.heads.scoring.metrics import FEWEST_DIALOGUES, PERCENTILES, Tallies, bins_of, resampled
from fpkd.pipeline.corpora.tables import Faults, Row, read_rows

DESCRIPTION = ("speaker", "text", "modalities")
SAME_CONFIDENCE = 1e-5  # the table has six decimals

RESAMPLES = 2000
MISTAKES = 20
GRID = 48  # steps along each side of a scatter plot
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


def read_turns(run: Path, stored: StoredPredictions) -> list[RunTurn]:
    """In spoken order.

    A spreadsheet may have sorted the table or rewritten its ids. So a turn takes the only row with its id, or else
    the row in its own place if that has its confidence, or else none.
    """
    rows = _table(run / TABLE)
    counts = Counter(row.get("id") for row in rows)
    by_id = {as_typed(row["id"]): row for row in rows if "id" in row and counts[row["id"]] == 1}
    confidences = stored.by_seed.mean(0).max(1)

    def turn(place: int, turn_id: str, dialogue: str, label: str | None, split: str) -> RunTurn:
        row = by_id.get(turn_id)
        if row is None and place < len(rows) and _has_confidence(rows[place], confidences[place]):
            row = rows[place]
        if row is None or "modalities" not in row:
            return RunTurn(turn_id, dialogue, label, split)
        return RunTurn(turn_id, dialogue, label, split, *(as_typed(row.get(name, "")) for name in DESCRIPTION))

    return [turn(place, *fact) for place, fact in enumerate(stored.turns)]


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
    parts: dict[str, Interval]  # by class, tag or score, of the first of their metrics


class Group(NamedTuple):
    name: str
    turns: int
    metrics: dict[str, float]


class Bin(NamedTuple):
    place: int  # from 0 to BINS - 1
    share: float  # of the predictions
    confidence: float
    accuracy: float


class Mistake(NamedTuple):
    turn: RunTurn
    predicted: PredictedTurn
    earlier: list[RunTurn]


class Analysis:
    def __init__(self, turns: Sequence[RunTurn], stored: StoredPredictions, split: str) -> None:
        self._all, self._task = turns, stored.task
        self._places = [place for place, turn in enumerate(turns) if turn.split == split]
        self.turns = [turns[place] for place in self._places]
        self.dialogues = len({turn.dialogue for turn in self.turns})
        self._truth, self._outputs = stored.truth[self._places], stored.by_seed[:, self._places]
        self.scores = self._task.score(self._truth, self._outputs)

    def intervals(self) -> Intervals:
        if self.dialogues < FEWEST_DIALOGUES:
            return Intervals({}, {})
        sums = resampled(self._tallies([turn.dialogue for turn in self.turns])[1], RESAMPLES)
        parts = self._task.part_metrics(sums)
        values, drawn = parts[next(iter(self.scores.PART_TITLES))], parts["turns"][:, 0] > 0
        return Intervals(
            {metric: _interval(found) for metric, found in self._task.metrics(sums).items()},
            # A draw without a class says nothing of it.
            {
                name: _interval(values[drawn[:, n], :, n])
                for n, name in enumerate(self._task.names)
                if drawn[:, n].any()
            },
        )

    def by(self, names: Sequence[str]) -> list[Group]:
        """The scores of the turns that share a name, the largest group first."""
        (distinct, sums), counts = self._tallies(names), Counter(names)
        metrics = {metric: found.mean(1).tolist() for metric, found in self._task.metrics(sums).items()}
        groups = [Group(name, counts[name], {m: v[n] for m, v in metrics.items()}) for n, name in enumerate(distinct)]
        return sorted(groups, key=lambda group: -group.turns)

    def scatter(self) -> dict[str, list[tuple[float, float, float]]]:
        """For each score, where its turns lie on a grid: the truth and the prediction in percent of its range, and the
        number of turns there as a share of the most."""
        found = {}
        for name, truth, predicted in zip(self._task.names, self._truth.T, self._outputs.mean(0).T, strict=True):
            (low, high), known = self._task.ranges[name], ~np.isnan(truth)
            places = np.stack([truth[known], predicted[known]], axis=1)
            cells, counts = np.unique(((places - low) / (high - low) * GRID).round(), axis=0, return_counts=True)
            found[name] = np.column_stack([cells * 100 / GRID, counts / counts.max(initial=1)]).tolist()
        return found

    def confusion(self) -> NDArray[np.float64]:
        """Turns, `[label, prediction]`."""
        counts = np.zeros((self._task.width, self._task.width))
        np.add.at(counts, (self._truth.argmax(1), self._outputs.argmax(2)), 1)
        return counts / len(self._outputs)

    def calibration(self) -> list[Bin]:
        """Of every seed's predictions together."""
        confidence, is_right = self._outputs.max(2), self._outputs.argmax(2) == self._truth.argmax(1)
        bins = bins_of(confidence)
        members = {place: bins == place for place in np.unique(bins).tolist()}
        return [
            Bin(place, *(100 * float(values.mean()) for values in (inside, confidence[inside], is_right[inside])))
            for place, inside in members.items()
        ]

    def mistakes(self) -> list[Mistake]:
        """The worst, by the mean of the seeds' outputs."""
        mean = self._outputs.mean(0)
        errors = self._task.errors(self._truth, mean)
        worst = np.argsort(-errors, kind="stable")[: min(MISTAKES, np.count_nonzero(errors))].tolist()
        predicted = [PredictedTurn.of(Turn("", ""), self._task.predicted(mean[n].tolist()), []) for n in worst]
        return [Mistake(self.turns[n], own, self._before(n)) for n, own in zip(worst, predicted, strict=True)]

    def _before(self, number: int) -> list[RunTurn]:
        dialogue = self.turns[number].dialogue
        return [turn for turn in self._all[: self._places[number]] if turn.dialogue == dialogue][-EARLIER_TURNS:]

    def _tallies(self, names: Sequence[str]) -> tuple[list[str], Tallies]:
        numbers = {name: number for number, name in enumerate(sorted(set(names)))}
        groups = np.array([numbers[name] for name in names])
        return list(numbers), self._task.tallies_by(groups, self._truth, self._outputs)


def _interval(by_seed: NDArray[np.float64]) -> Interval:
    """From `[resamples, seeds]`."""
    low, high = np.percentile(by_seed.mean(1), PERCENTILES)
    return float(low), float(high)
