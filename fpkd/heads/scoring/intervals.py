"""The bootstrap over dialogues, whose turns are too alike to be drawn one by one."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fpkd.heads.scoring.metrics import tallies

RESAMPLES_AT_ONCE = 100
INTERVAL = (2.5, 97.5)  # percentiles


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
    """Summed tallies, `[resamples, seeds, 3, classes]`. The draws depend on the number of dialogues alone, so runs on
    the same turns are paired."""
    return np.concatenate([np.tensordot(counts, by_dialogue, axes=1) for counts in _draws(len(by_dialogue), resamples)])


def _draws(dialogues: int, resamples: int) -> Iterator[NDArray[np.float64]]:
    """How often each dialogue is drawn, `[RESAMPLES_AT_ONCE, dialogues]`."""
    rng = np.random.default_rng(0)
    for _ in range(resamples // RESAMPLES_AT_ONCE):
        draws = rng.integers(dialogues, size=(RESAMPLES_AT_ONCE, dialogues))
        yield np.array([np.bincount(draw, minlength=dialogues) for draw in draws], float)
