"""AdamW through torch's function for it. The class of that name imports torch's compiler, which takes seconds."""

import torch
from torch import nn
from torch.optim.adamw import adamw


class Optimiser:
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
