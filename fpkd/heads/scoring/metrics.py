"""Metrics from tallies. Tallies add up over turns, so any group's score, or a resample's, costs one sum."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

BINS = 10  # of confidence

RESAMPLES_AT_ONCE = 100
FEWEST_DIALOGUES = 5  # for an interval; with fewer, the draws are too alike and it comes out far too narrow
PERCENTILES = (2.5, 97.5)  # of a 95% interval

Tallies = NDArray[np.float64]  # [..., facts, names]
Metrics = dict[str, NDArray[np.float64]]


def ratio(part: NDArray[np.float64], whole: NDArray[np.float64]) -> NDArray[np.float64]:
    """0 where the whole is."""
    return np.asarray(part / np.where(whole > 0, whole, np.inf), float)


def mean_where(values: NDArray[np.float64], where: NDArray[np.bool_]) -> NDArray[np.float64]:
    mean: NDArray[np.float64] = ratio((values * where).sum(-1), where.sum(-1))
    return mean


def count_tallies(actual: NDArray[np.bool_], claimed: NDArray[np.bool_]) -> Tallies:
    """`[turns, 3, classes]`: hits, actual turns and claimed turns."""
    return np.stack([actual & claimed, actual, claimed], axis=1, dtype=np.float64)


def class_metrics(sums: Tallies) -> Metrics:
    """Each class's, in percent."""
    hits, actual, claimed = np.moveaxis(sums, -2, 0)
    shares = {"f1": (2 * hits, actual + claimed), "precision": (hits, claimed), "recall": (hits, actual)}
    return {name: ratio(100 * part, whole) for name, (part, whole) in shares.items()}


def f1_averages(sums: Tallies, in_micro: NDArray[np.bool_]) -> Metrics:
    """Macro F1 is over the classes that occur or are predicted, as in scikit-learn."""
    (_, actual, claimed), f1 = np.moveaxis(sums, -2, 0), class_metrics(sums)["f1"]
    return {
        "weighted_f1": ratio((f1 * actual).sum(-1), actual.sum(-1)),
        "macro_f1": mean_where(f1, actual + claimed > 0),
        "micro_f1": class_metrics(sums[..., in_micro].sum(-1, keepdims=True))["f1"][..., 0],
    }


def bins_of(confidence: NDArray[np.float32]) -> NDArray[np.int_]:
    return np.minimum((confidence * BINS).astype(int), BINS - 1)


def calibration_error(truth: NDArray[np.intp], probabilities: NDArray[np.float32]) -> float:
    """In percent: the gap between confidence and accuracy in ten equal bins of confidence, weighted by their turns."""
    confidence = probabilities.max(1)
    gaps = np.bincount(bins_of(confidence), (probabilities.argmax(1) == truth) - confidence)
    return float(100 * np.abs(gaps).sum() / len(truth))


def resampled(by_dialogue: Tallies, resamples: int) -> Tallies:
    """From `[dialogues, ...]` to `[resamples, ...]`.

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
