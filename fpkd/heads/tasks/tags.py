"""Any number of tags a turn, each given where its probability reaches a threshold that dev chose."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fpkd.core.errors import FpkdError
from fpkd.core.labels import SEPARATOR, classes_in, is_blank, label_number
from fpkd.core.log import counted
from fpkd.core.turns import Indices
from fpkd.heads.data.labels import Columns, Labels, Truth
from fpkd.heads.predictions import NO_TAGS, PredictedTurn, probability_columns, rounded
from fpkd.heads.scoring.metrics import Tallies, class_metrics, count_tallies, ratio
from fpkd.heads.tasks.classes import ClassScore, Counting, F1Scores
from fpkd.heads.tasks.task import Calibration, Outputs

if TYPE_CHECKING:
    from torch import Tensor

# As JSON, Python, NumPy, Label Studio and R write them.
LIST = re.compile(r"""\[(.*)\]|\((.*,.*)\)|\{["']\w+["']: ?\[(.*)\]\}|\{(.*)\}|c\((.*)\)|character\(0()\)""", re.DOTALL)
NOT_A_TAG = re.compile(r'["\[\]{}]')
MARKS = dict.fromkeys(("true", "yes", "y", "x"), 1.0) | dict.fromkeys(("false", "no", "n"), 0.0)
# From the middle outwards, so that of equally good thresholds the nearest to a half wins.
THRESHOLDS = np.array(sorted(np.arange(2, 99, 2), key=lambda percent: abs(percent - 50))) / 100
OWN_THRESHOLD_TURNS = 20  # of dev with a tag; with fewer, its own threshold would be chance


@dataclass(frozen=True)
class TagScores(F1Scores):
    PARTS = "tags"

    tags: dict[str, ClassScore]

    @property
    def titles(self) -> dict[str, str]:
        titles = super().titles
        return {metric: titles[metric] for metric in Tags.METRICS}


def tags_in(cell: str) -> list[str]:
    """From `joy, love`, `joy+love`, `["joy", "love"]` or `[8 20]`."""
    if match := LIST.fullmatch(cell):
        cell = re.sub(r"""(?<=[\d'"])\s+(?=[\d'"])""", ",", match[match.lastindex or 0])
    elif re.fullmatch(r"\d+( +\d+)+", cell):
        cell = ",".join(cell.split())
    parts = (part.strip(" '\"") for line in cell.splitlines() for part in SEPARATOR.split(line))
    return [part for part in parts if part and part.lower() != NO_TAGS]


def mark_of(cell: str) -> float | None:
    """1 or 0, from a cell that says yes or no."""
    mark = MARKS.get(cell.lower(), label_number(cell))
    return mark if mark in (0, 1) else None


class Tags(Counting):
    """A turn's outputs are its probabilities, and then the thresholds of the heads that gave them."""

    KIND, PART, SCORES = "tags", "tag", TagScores
    METRICS = ("macro_f1", "micro_f1", "weighted_f1")

    @property
    def width(self) -> int:
        return 2 * len(self.names)

    @staticmethod
    def read(columns: Columns, notice: Callable[[str], None]) -> Labels:
        """One column that lists them, or a column of yes and no for each."""
        filled = {cell for cells in columns.cells.values() for cell in set(cells) if not is_blank(cell)}
        if all(mark_of(cell) is not None for cell in filled):
            return _marked(columns, notice)
        for column, cells in columns.cells.items() if len(columns.cells) > 1 else ():
            own = [cell for cell in dict.fromkeys(cells) if not is_blank(cell)]
            odd = [cell for cell in own if mark_of(cell) is None]
            if odd and (len(odd) < len(own) or label_number(odd[0]) is not None):
                raise columns.fault(column, odd[0], "which is neither 0 nor 1.")
        return _listed(columns, filled, notice)

    def written(self, truth: Truth) -> list[str]:
        names = np.array(self.names, object)
        return ["+".join(names[row]) or NO_TAGS for row in truth > 0]

    def require_learnable(self, truth: Truth) -> None:
        if not ((truth > 0).any(0) & (truth == 0).any(0)).any():
            raise FpkdError("Every training turn has the same tags, so there is nothing to learn.")

    def head_labels(self, truth: Truth, known: Indices, train: Truth) -> NDArray[Any]:
        return truth[:, known]

    def balanced_weights(self, train: Truth) -> NDArray[np.float64]:
        """A tag's turns count as much together as those without it."""
        return ratio((train == 0).sum(0), (train > 0).sum(0)).clip(1)

    @staticmethod
    def losses(logits: Tensor, labels: Tensor, weights: Tensor | None = None, smoothing: float = 0.0) -> Tensor:
        """The sum over the tags, which is about as large as a class's loss. Smoothing would drown a rare tag."""
        from torch.nn.functional import binary_cross_entropy_with_logits

        losses = binary_cross_entropy_with_logits(logits, labels.nan_to_num(), reduction="none", pos_weight=weights)
        return (losses * ~labels.isnan()).sum(1)

    @staticmethod
    def temperature(logits: Tensor, labels: Tensor) -> float:
        from fpkd.heads.training.calibration import best_temperature

        hedged = (labels * len(labels) + 0.5) / (len(labels) + 1)  # as for classes, one more turn of random tags
        return best_temperature(lambda temperature: Tags.losses(logits / temperature, hedged).sum())

    def calibration(self, logits: Tensor, truth: Truth, known: Indices, train: Truth) -> Calibration:
        """One threshold is best for micro F1. The other metrics add up each tag's F1, and so gain from its own."""
        probabilities = self.outputs(logits, known, {})[:, : len(self.names)]
        actual, candidates = truth > 0, np.where(np.isnan(truth), 0, probabilities)
        hits, claimed = (
            np.array([(values >= threshold).sum(0) for threshold in THRESHOLDS])
            for values in (candidates * actual, candidates)
        )
        sums = np.stack([hits, np.broadcast_to(actual.sum(0), hits.shape), claimed], axis=1).astype(float)
        has_own = (actual.sum(0) >= OWN_THRESHOLD_TURNS) & (self.metric != "micro_f1")
        best = np.where(has_own, class_metrics(sums)["f1"].argmax(0), self.metrics(sums)[self.metric].argmax())
        return {"thresholds": THRESHOLDS[best].tolist()}

    def outputs(self, logits: Tensor, known: Indices, calibration: Calibration) -> Outputs:
        outputs = np.zeros((len(logits), self.width), np.float32)
        outputs[:, known] = logits.sigmoid().numpy()
        outputs[:, len(self.names) :] = calibration.get("thresholds", 0.5)
        return outputs

    def merged(self, outputs: Outputs, members: Sequence[Sequence[int]]) -> Outputs:
        """A merged tag is whichever of its members is furthest above its threshold."""
        margins = self._margins(outputs)
        best = np.stack([np.array(own)[margins[..., own].argmax(-1)] for own in members], axis=-1)
        return np.take_along_axis(outputs, np.concatenate([best, best + len(self.names)], axis=-1), axis=-1)

    def tallies(self, truth: Truth, outputs: Outputs) -> Tallies:
        return count_tallies(truth > 0, (self._margins(outputs) >= 0) & ~np.isnan(truth))

    def errors(self, truth: Truth, outputs: Outputs) -> NDArray[np.float32]:
        margins = self._margins(outputs)
        return np.asarray(np.nansum((margins * (1 - 2 * truth)).clip(0), axis=1))

    def predicted(self, output: Sequence[float]) -> dict[str, Any]:
        margins = self._margins(np.array(output))
        given = [self.names[place] for place in np.argsort(-margins, kind="stable") if margins[place] >= 0]
        probabilities = rounded(self.names, output[: len(self.names)])
        return {"tags": sorted(given, key=lambda name: -probabilities[name]), "probabilities": probabilities}

    def columns(self) -> dict[str, Callable[[PredictedTurn], object]]:
        return {"predicted_tags": lambda turn: turn.summary, **probability_columns(self.names)}

    def _margins(self, outputs: Outputs) -> Outputs:
        return outputs[..., : len(self.names)] - outputs[..., len(self.names) :]


def _marked(columns: Columns, notice: Callable[[str], None]) -> Labels:
    """Where nobody wrote a no, an empty cell is one, unless the turn has no mark at all."""
    marks = {cell: mark_of(cell) for cells in columns.cells.values() for cell in set(cells)}
    truth = np.array([[marks[cell] for cell in cells] for cells in columns.cells.values()], np.float32).T
    if not (truth == 0).any():
        truth = np.where((truth > 0).any(1, keepdims=True), truth > 0, truth)
        if unmarked := int(np.isnan(truth).all(1).sum()):
            notice(f"No mark, and so not labelled: {counted(unmarked, 'turn')}. For a turn with no tags, write zeros.")
    return Labels(list(columns.cells), truth)


def _listed(columns: Columns, filled: set[str], notice: Callable[[str], None]) -> Labels:
    parts = {cell: tags_in(cell) for cell in sorted(filled)}
    alone = {own[0].lower() for own in parts.values() if len(own) == 1}
    for cell, own in parts.items():
        if len(own) == 1 and len(words := own[0].split()) > 1 and alone.issuperset(map(str.lower, words)):
            parts[cell] = words
    _require_tags(columns, parts)
    meanings = classes_in(dict.fromkeys(part for own in parts.values() for part in own))
    names = sorted(set(filter(None, meanings.values())), key=lambda name: (label_number(name) or 0, name))
    places = {name: place for place, name in enumerate(names)}
    truth, odd = np.full((len(columns.turns), len(names)), np.nan, np.float32), Counter[str]()
    for row, cells in enumerate(zip(*columns.cells.values(), strict=True)):
        given = [cell for cell in cells if cell in parts]
        tags = [meanings.get(part) for cell in given for part in parts[cell]]
        if None in tags:
            odd[", ".join(given)] += 1
        elif given:
            truth[row] = 0
            truth[row, [places[tag] for tag in tags if tag]] = 1
    if odd:
        listed = ", ".join(repr(cell) for cell, _ in odd.most_common(5))
        notice(f"In doubt, and so no tags are known for {counted(odd.total(), 'turn')}: {listed}.")
    return Labels(names, truth)


def _require_tags(columns: Columns, parts: Mapping[str, list[str]]) -> None:
    lengths = {len(own) for own in parts.values()}
    is_numeric = all(label_number(part) is not None for own in parts.values() for part in own)
    is_vector = is_numeric and len(lengths) == 1 and min(lengths) > 1
    for cell, own in parts.items():
        if is_vector or any(map(NOT_A_TAG.search, own)):
            why = (
                "is a vector. Give each of its numbers a column" if is_vector else "is no list of tags, as joy,love is"
            )
            raise columns.fault(next(c for c, cells in columns.cells.items() if cell in cells), cell, f"which {why}.")
