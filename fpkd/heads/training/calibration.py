"""What is fitted on dev after training: a temperature, and how far to trust each modality."""

import bisect
import math
from collections.abc import Callable

import torch

TEMPERATURES = torch.logspace(-1, 1, 201)
LOWER_TRUSTS = (0.5, 0.25, 0.05)
STANDARD_ERRORS = 1  # by which a lower trust must win, so that a small dev split leaves it alone


def best_temperature(loss: Callable[[torch.Tensor], torch.Tensor]) -> float:
    """The first of TEMPERATURES past which `loss` rises. Each task's has a single minimum."""

    def rises_after(place: int) -> bool:
        return bool(loss(TEMPERATURES[place + 1]) >= loss(TEMPERATURES[place]))

    return float(TEMPERATURES[bisect.bisect_left(range(len(TEMPERATURES) - 1), True, key=rises_after)])


def fit_temperature(logits: torch.Tensor, labels: torch.Tensor) -> float:
    """The one with the least cross-entropy. As if dev had one more turn, of a random class: without that, a small dev
    split that happens to have no mistake would ask for certainty."""
    classes = logits.shape[1]
    targets = (torch.eye(classes)[labels] * len(labels) + 1 / classes) / (len(labels) + 1)
    return best_temperature(lambda temperature: -(targets * (logits / temperature).log_softmax(1)).sum())


def fit_trust(trust: torch.Tensor, losses: Callable[[], torch.Tensor]) -> None:
    """Lowers each `trust` in turn for as long as dev's loss falls. `losses` gives each dev turn's under it.

    Training can't find this out: a head leans on a useless modality because it has memorised the training turns by it.
    """
    for place in range(len(trust)):
        full = best = losses()
        chosen = 1.0
        for lower in LOWER_TRUSTS:
            trust[place] = lower
            if (tried := losses()).mean() >= best.mean():
                break
            best = tried
            if (full - tried).mean() > STANDARD_ERRORS * (full - tried).std() / math.sqrt(len(tried)):
                chosen = lower
        trust[place] = chosen
