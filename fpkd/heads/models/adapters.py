"""The trainable step from cached features to one vector a turn."""

import math

import torch
from torch import nn

from fpkd.heads.models.dropout import Dropout
from fpkd.heads.models.fpa import FacialPerceptionAttention
from fpkd.heads.settings import FitSettings

USUAL_INPUTS = 1000


class InputLayer(nn.Linear):
    """Adam moves every weight equally fast, so a layer with more inputs learns, and memorises, faster. Scaling its
    output down lets one learning rate serve a text vector and thirteen layers of audio alike."""

    def __init__(self, inputs: int, outputs: int, settings: FitSettings) -> None:
        super().__init__(inputs, outputs)
        self.dropout = Dropout(settings.input_dropout)
        self.gain = min(1.0, math.sqrt(USUAL_INPUTS / inputs))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return self.gain * super().forward(self.dropout(values))


class Readout(nn.Linear):
    """A student's classifier. It starts from zero and learns quickly, so it can read what the teacher has shaped."""

    PACE = 10

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return self.PACE * super().forward(values)


class Adapter(nn.Module):
    """One hidden layer over all of a feature's parts, so each audio layer and face region has weights of its own."""

    def __init__(self, shape: tuple[int, ...], settings: FitSettings, *, is_face: bool) -> None:
        super().__init__()
        self.fpa = FacialPerceptionAttention(*shape).requires_grad_(settings.fpa) if is_face else None
        self.layer = InputLayer(math.prod(shape), settings.width, settings)

    def forward(self, values: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """`[turns, width]`, and FPA's weights for a face."""
        weights = None
        if self.fpa:
            shares, weights = self.fpa(values, mask)
            values = shares * shares.shape[1]  # under even attention, each region's mean over the frames
        return nn.functional.gelu(self.layer(values.flatten(1).float())), weights
