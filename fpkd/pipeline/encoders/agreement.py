"""When two ways of computing features count as the same."""

import numpy as np
from numpy.typing import ArrayLike

MIN_COSINE = 0.99


def agreement(ours: ArrayLike, reference: ArrayLike) -> float:
    """The median cosine of `[turns, ...]`. Each dimension is standardised first, as raw vectors of unrelated turns
    already have a cosine near 1."""
    a, b = (array.reshape(len(array), -1) for array in (np.asarray(ours, float), np.asarray(reference, float)))
    a, b = ((values - b.mean(0)) / (b.std(0) + 1e-6) for values in (a, b))
    return float(np.median((a * b).sum(1) / (np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1) + 1e-12)))
