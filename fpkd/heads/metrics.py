"""Scores, in percent, and their spread over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ClassScore:
    turns: int
    f1: float
    f1_sd: float


@dataclass(frozen=True)
class Scores:
    """Means over the seeds, with their sample standard deviations (0 for one seed)."""

    weighted_f1: float
    weighted_f1_sd: float
    macro_f1: float
    macro_f1_sd: float
    accuracy: float
    accuracy_sd: float
    turns: int
    classes: dict[str, ClassScore]
    weighted_f1_by_seed: list[float]


def class_f1(truth: NDArray[np.intp], predicted: NDArray[np.intp], classes: int) -> NDArray[np.float64]:
    hits, actual, claimed = (np.bincount(of, minlength=classes) for of in (truth[truth == predicted], truth, predicted))
    return np.asarray(200 * hits / np.maximum(actual + claimed, 1))


def weighted_f1(truth: NDArray[np.intp], predicted: NDArray[np.intp], classes: int) -> float:
    return float(class_f1(truth, predicted, classes)[truth].mean())


def score(truth: NDArray[np.intp], by_seed: Sequence[NDArray[np.intp]], classes: Sequence[str]) -> Scores:
    """Macro F1 is over the classes that occur or are predicted, as in scikit-learn."""
    f1 = np.array([class_f1(truth, predicted, len(classes)) for predicted in by_seed])
    weighted = [weighted_f1(truth, predicted, len(classes)) for predicted in by_seed]
    macro = [row[np.union1d(truth, predicted)].mean() for row, predicted in zip(f1, by_seed, strict=True)]
    accuracy = [100 * np.mean(truth == predicted) for predicted in by_seed]
    by_class = {
        name: ClassScore(int(np.sum(truth == c)), *_spread(f1[:, c].tolist())) for c, name in enumerate(classes)
    }
    return Scores(*_spread(weighted), *_spread(macro), *_spread(accuracy), len(truth), by_class, weighted)


def _spread(values: Sequence[float]) -> tuple[float, float]:
    return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else 0.0
