"""What is fitted on dev after training: a temperature, and how far to trust each modality."""

import math
from collections.abc import Callable

import torch

TEMPERATURES = torch.logspace(-1, 1, 201)
LOWER_TRUSTS = (0.5, 0.25, 0.05)
STANDARD_ERRORS = 1  # by which a lower trust must win, so that a small dev split leaves it alone


def fit_temperature(logits: torch.Tensor, labels: torch.Tensor) -> float:
    """The one with the least cross-entropy. As if dev had one more turn, of a random class: without that, a small dev
    split that happens to have no mistake would ask for certainty."""
    classes = logits.shape[1]
    targets = (torch.eye(classes)[labels] * len(labels) + 1 / classes) / (len(labels) + 1)
    losses = -(targets * (logits / TEMPERATURES[:, None, None]).log_softmax(2)).sum((1, 2))
    return float(TEMPERATURES[losses.argmin()])


def fit_trust(trust: torch.Tensor, logits: Callable[[], torch.Tensor], labels: torch.Tensor) -> None:
    """Lowers each `trust` in turn for as long as dev's cross-entropy falls. `logits` gives dev's under it.

    Training can't find this out: a head leans on a useless modality because it has memorised the training turns by it.
    """

    def losses() -> torch.Tensor:
        found = logits()
        return torch.nn.functional.cross_entropy(found / fit_temperature(found, labels), labels, reduction="none")

    for place in range(len(trust)):
        full = best = losses()
        chosen = 1.0
        for lower in LOWER_TRUSTS:
            trust[place] = lower
            if (tried := losses()).mean() >= best.mean():
                break
            best = tried
            if (full - tried).mean() > STANDARD_ERRORS * (full - tried).std() / math.sqrt(len(labels)):
                chosen = lower
        trust[place] = chosen
