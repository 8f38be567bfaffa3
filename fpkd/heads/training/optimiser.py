"""The optimiser and its schedule."""

import math

import numpy as np
import torch
from torch import nn
from torch.optim.adamw import adamw

from fpkd.core.turns import Indices
from fpkd.heads.data.batches import Passage, grouped
from fpkd.heads.models import head_class
from fpkd.heads.settings import FitSettings

BATCHES_AN_EPOCH = 8  # at least, for as long as a batch stays within BATCH_SIZES
BATCH_SIZES = (16, 128)
MIN_EPOCHS = 10
MIN_STEPS = 150


class Optimiser:
    """AdamW through torch's function for it. The class of that name imports torch's compiler, which takes a second."""

    def __init__(self, head: nn.Module, weight_decay: float) -> None:
        self._weight_decay = weight_decay
        # For each: the running means of its gradient and of the square, and the number of its steps.
        self._states = [
            (p, torch.zeros_like(p), torch.zeros_like(p), p.new_zeros((), dtype=torch.float32))
            for p in head.parameters()
        ]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Uses up the gradients."""
        moving = [(*state, state[0].grad) for state in self._states if state[0].grad is not None]
        parameters, means, squares, steps, gradients = map(list, zip(*moving, strict=True))
        adamw(
            parameters,
            gradients,
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )
        for parameter in parameters:
            parameter.grad = None


def schedule(passages: list[Passage], turns: Indices, settings: FitSettings) -> tuple[int, int]:
    """The batch size and the number of epochs. Unless set, a small corpus gets smaller batches and more epochs."""
    batches = getattr(head_class(settings.head), "batches_an_epoch", BATCHES_AN_EPOCH)
    batch_size = settings.batch_size or int(np.clip(len(turns) // batches, *BATCH_SIZES))
    steps = len(grouped(passages, batch_size))
    return batch_size, settings.epochs or max(MIN_EPOCHS, math.ceil(MIN_STEPS / steps))


def learning_rate(progress: float, settings: FitSettings) -> float:
    """Rises in a line over the warm-up, and falls in a line to zero."""
    rise = progress / settings.warmup if settings.warmup else 1
    return settings.learning_rate * min(rise, (1 - progress) / (1 - settings.warmup))
