"""Scores in percent, their spread over seeds, and their intervals from a bootstrap over dialogues."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

BINS = 10  # of confidence

RESAMPLES_AT_ONCE = 100
PERCENTILES = (2.5, 97.5)  # of a 95% interval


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
    calibration_error: float
    calibration_error_sd: float
    turns: int
    classes: dict[str, ClassScore]
    weighted_f1_by_seed: list[float]


def tallies(truth: NDArray[np.intp], predicted: NDArray[np.intp], classes: int) -> NDArray[np.float64]:
    """`[turns, 3, classes]`: hits, actual turns and claimed turns. F1 needs only their sum over the turns."""
    actual, claimed = np.eye(classes)[truth], np.eye(classes)[predicted]
    return np.stack([actual * claimed, actual, claimed], axis=1)


def f1_of(sums: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """From summed tallies, `[..., 3, classes]`: each class's F1, and the weighted F1."""
    hits, actual, claimed = np.moveaxis(sums, -2, 0)
    by_class = 200 * hits / np.maximum(actual + claimed, 1)
    return by_class, (by_class * actual).sum(-1) / actual.sum(-1)


def weighted_f1(truth: NDArray[np.intp], predicted: NDArray[np.intp], classes: int) -> float:
    return float(f1_of(tallies(truth, predicted, classes).sum(0))[1])


def score(truth: NDArray[np.intp], probabilities: NDArray[np.float32], classes: Sequence[str]) -> Scores:
    """From `[seeds, turns, classes]`. Macro F1 is over the classes that occur or are predicted, as in scikit-learn."""
    by_seed = probabilities.argmax(2)
    f1, weighted = f1_of(np.array([tallies(truth, predicted, len(classes)).sum(0) for predicted in by_seed]))
    return Scores(
        *_spread(weighted.tolist()),
        *_spread([row[np.union1d(truth, predicted)].mean() for row, predicted in zip(f1, by_seed, strict=True)]),
        *_spread([100 * np.mean(truth == predicted) for predicted in by_seed]),
        *_spread([calibration_error(truth, seed) for seed in probabilities]),
        len(truth),
        {name: ClassScore(int(np.sum(truth == c)), *_spread(f1[:, c].tolist())) for c, name in enumerate(classes)},
        weighted.tolist(),
    )


def _spread(values: Sequence[float]) -> tuple[float, float]:
    return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else 0.0


def bins_of(confidence: NDArray[np.float32]) -> NDArray[np.int_]:
    return np.minimum((confidence * BINS).astype(int), BINS - 1)


def calibration_error(truth: NDArray[np.intp], probabilities: NDArray[np.float32]) -> float:
    """In percent: the gap between confidence and accuracy in ten equal bins of confidence, weighted by their turns."""
    confidence = probabilities.max(1)
    gaps = np.bincount(bins_of(confidence), (probabilities.argmax(1) == truth) - confidence)
    return float(100 * np.abs(gaps).sum() / len(truth))


def tallies_by(
    group: NDArray[np.intp], truth: NDArray[np.intp], probabilities: NDArray[np.float32]
) -> NDArray[np.float64]:
    """`[groups, seeds, 3, classes]`, from each turn's group and `[seeds, turns, classes]`."""
    seeds, _, classes = probabilities.shape
    sums = np.zeros((group.max() + 1, seeds, 3, classes))
    for seed, predicted in enumerate(probabilities.argmax(2)):
        np.add.at(sums[:, seed], group, tallies(truth, predicted, classes))
    return sums


def resampled(by_dialogue: NDArray[np.float64], resamples: int) -> NDArray[np.float64]:
    """Summed tallies, `[resamples, seeds, 3, classes]`.

    Whole dialogues are drawn, as their turns are too alike to be drawn one by one. The draws depend on the number of
    dialogues alone, so runs on the same turns are paired.
    """
    return np.concatenate([np.tensordot(counts, by_dialogue, axes=1) for counts in _draws(len(by_dialogue), resamples)])


def _draws(dialogues: int, resamples: int) -> Iterator[NDArray[np.float64]]:
    """How often each dialogue is drawn, `[RESAMPLES_AT_ONCE, dialogues]`."""
    rng = np.random.default_rng(0)
    for _ in range(resamples // RESAMPLES_AT_ONCE):
        draws = rng.integers(dialogues, size=(RESAMPLES_AT_ONCE, dialogues))
        yield np.array([np.bincount(draw, minlength=dialogues) for draw in draws], float)
