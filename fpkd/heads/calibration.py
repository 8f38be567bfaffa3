"""Making probabilities mean what they say: one temperature, fitted on dev."""

import numpy as np
import torch
from numpy.typing import NDArray

TEMPERATURES = torch.logspace(-1, 1, 201)
BINS = 10


def fit_temperature(logits: torch.Tensor, labels: torch.Tensor) -> float:
    """The one with the least cross-entropy. As if dev had one more turn, of a random class: without that, a small dev
    split that happens to have no mistake would ask for certainty."""
    if not len(labels):
        return 1.0
    classes = logits.shape[1]
    targets = (torch.eye(classes)[labels] * len(labels) + 1 / classes) / (len(labels) + 1)
    losses = torch.stack([-(targets * (logits / t).log_softmax(1)).sum() for t in TEMPERATURES])
    return float(TEMPERATURES[losses.argmin()])


def calibration_error(truth: NDArray[np.intp], probabilities: NDArray[np.float32]) -> float:
    """In percent: the gap between confidence and accuracy in ten equal bins of confidence, weighted by their turns."""
    confidence = probabilities.max(1)
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    gaps = np.bincount(bins, (probabilities.argmax(1) == truth) - confidence)
    return float(100 * np.abs(gaps).sum() / len(truth))
