"""One class a turn."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fpkd.core.errors import FpkdError
from fpkd.core.labels import classes_in
from fpkd.core.log import counted
from fpkd.core.turns import Indices
from fpkd.heads.data.labels import Columns, Labels, Truth
from fpkd.heads.predictions import PredictedTurn, probability_columns, rounded
from fpkd.heads.scoring.metrics import (
    Metrics,
    Tallies,
    calibration_error,
    class_metrics,
    count_tallies,
    f1_averages,
    mean_where,
    ratio,
)
from fpkd.heads.tasks.task import Calibration, Outputs, Scores, Task

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class ClassScore:
    turns: int
    f1: float
    f1_sd: float
    precision: float
    recall: float


@dataclass(frozen=True)
class F1Scores(Scores):
    """In percent."""

    PART_TITLES: ClassVar = {"f1": "F1"}

    weighted_f1: float
    weighted_f1_sd: float
    ensemble_weighted_f1: float
    weighted_f1_by_seed: list[float]
    macro_f1: float
    macro_f1_sd: float
    ensemble_macro_f1: float
    micro_f1: float
    micro_f1_sd: float
    ensemble_micro_f1: float
    micro_without: list[str]

    @property
    def titles(self) -> dict[str, str]:
        without = f" without {', '.join(self.micro_without)}" if self.micro_without else ""
        return {"weighted_f1": "weighted F1", "macro_f1": "macro F1", "micro_f1": f"micro F1{without}"}


@dataclass(frozen=True)
class ClassScores(F1Scores):
    PARTS = "classes"

    accuracy: float
    accuracy_sd: float
    ensemble_accuracy: float
    unweighted_accuracy: float
    unweighted_accuracy_sd: float
    ensemble_unweighted_accuracy: float
    calibration_error: float
    calibration_error_sd: float
    ensemble_calibration_error: float
    classes: dict[str, ClassScore]

    @property
    def titles(self) -> dict[str, str]:
        """Over all classes, micro F1 is the accuracy."""
        own = {name: name.replace("_", " ") for name in ("accuracy", "unweighted_accuracy", "calibration_error")}
        return {name: title for name, title in super().titles.items() if name != "micro_f1" or self.micro_without} | own


class Counting(Task):
    """What classes and tags share."""

    PART_SCORES = ClassScore

    def metrics(self, sums: Tallies) -> Metrics:
        return f1_averages(sums, ~np.isin(self.names, self.micro_without))

    @staticmethod
    def part_metrics(sums: Tallies) -> Metrics:
        return class_metrics(sums) | {"turns": sums[..., 1, :]}


class Classes(Counting):
    KIND, PART, SCORES = "classes", "class", ClassScores
    METRICS = ("weighted_f1", "macro_f1", "micro_f1", "accuracy", "unweighted_accuracy")
    UNUSED_SETTINGS = ()

    @staticmethod
    def read(columns: Columns, notice: Callable[[str], None]) -> Labels:
        if len(columns.cells) > 1:
            raise FpkdError(f"Classes come from one column, and the target has {', '.join(columns.cells)}.")
        if columns.classes is not None:
            return one_hot([turn.label for turn in columns.turns], columns.classes)
        (cells,) = columns.cells.values()
        classes = classes_in(dict.fromkeys(cells))
        if odd := Counter(cell for cell in cells if classes.get(cell, "") is None):
            listed = ", ".join(repr(cell) for cell, _ in odd.most_common(5))
            notice(f"Not one class, and so no label for {counted(odd.total(), 'turn')}: {listed}.")
        return one_hot([classes.get(cell) for cell in cells], sorted(set(filter(None, classes.values()))))

    @staticmethod
    def tidied(truth: Truth) -> Truth:
        """A turn whose class is ignored has no label, and stays as context."""
        return np.where((truth > 0).any(1, keepdims=True), truth > 0, np.nan).astype(np.float32)

    def written(self, truth: Truth) -> list[str]:
        return [self.names[place] for place in truth.argmax(1).tolist()]

    def require_learnable(self, truth: Truth) -> None:
        if len(found := set(self.written(truth))) < 2:
            raise FpkdError(f"Every training turn is labelled {found.pop()!r}, and a head needs two classes.")

    def head_labels(self, truth: Truth, known: Indices, train: Truth) -> NDArray[Any]:
        """A class that the head does not have comes after its last."""
        own = truth[:, known] > 0
        return np.where(own.any(1), own.argmax(1), len(known))

    def balanced_weights(self, train: Truth) -> NDArray[np.float64]:
        counts = train.sum(0, dtype=float)
        return ratio(counts.sum() / np.count_nonzero(counts), counts)

    @staticmethod
    def losses(logits: Tensor, labels: Tensor, weights: Tensor | None = None, smoothing: float = 0.0) -> Tensor:
        """Eq. 10, for any number of classes."""
        from torch.nn.functional import cross_entropy

        losses = cross_entropy(
            logits, labels, reduction="none", label_smoothing=smoothing, ignore_index=logits.shape[1]
        )
        # torch's own weights would also smooth every label towards the rare classes.
        return losses if weights is None else losses * weights[labels.clamp_max(len(weights) - 1)]

    @staticmethod
    def temperature(logits: Tensor, labels: Tensor) -> float:
        from fpkd.heads.training.calibration import fit_temperature

        return fit_temperature(logits, labels)

    def outputs(self, logits: Tensor, known: Indices, calibration: Calibration) -> Outputs:
        """Probabilities. A class that the head never saw gets 0."""
        outputs = np.zeros((len(logits), self.width), np.float32)
        outputs[:, known] = logits.softmax(1).numpy()
        return outputs

    def merged(self, outputs: Outputs, members: Sequence[Sequence[int]]) -> Outputs:
        sums = np.stack([outputs[..., own].sum(-1) for own in members], axis=-1) + np.float32(1e-12)
        return np.asarray(sums / sums.sum(-1, keepdims=True))

    def tallies(self, truth: Truth, outputs: Outputs) -> Tallies:
        return count_tallies(truth > 0, outputs.argmax(1)[:, None] == np.arange(self.width))

    def metrics(self, sums: Tallies) -> Metrics:
        hits, actual, _ = np.moveaxis(sums, -2, 0)
        return super().metrics(sums) | {
            "accuracy": ratio(100 * hits.sum(-1), actual.sum(-1)),
            "unweighted_accuracy": mean_where(class_metrics(sums)["recall"], actual > 0),
        }

    def other_metrics(self, truth: Truth, outputs: Outputs) -> dict[str, float]:
        return {"calibration_error": calibration_error(truth.argmax(1), outputs)}

    def errors(self, truth: Truth, outputs: Outputs) -> NDArray[np.float32]:
        return np.asarray(outputs.max(1) * (outputs.argmax(1) != truth.argmax(1)))

    def predicted(self, output: Sequence[float]) -> dict[str, Any]:
        probabilities = rounded(self.names, output)
        emotion = max(probabilities, key=probabilities.__getitem__)
        return {"emotion": emotion, "confidence": probabilities[emotion], "probabilities": probabilities}

    def columns(self) -> dict[str, Callable[[PredictedTurn], object]]:
        own = {"emotion": lambda turn: turn.emotion, "confidence": lambda turn: turn.confidence}
        return {**own, **probability_columns(self.names)}


def one_hot(labels: Sequence[str | None], classes: list[str]) -> Labels:
    places = {name: place for place, name in enumerate(classes)}
    rows = np.vstack([np.eye(len(classes)), np.full(len(classes), np.nan)]).astype(np.float32)
    return Labels(classes, rows[[places.get(label or "", -1) for label in labels]])
