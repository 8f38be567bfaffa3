"""The trainable step from one modality's cached feature to one vector a turn."""

import math

import torch
from torch import nn

from fpkd.heads.models.fpa import FacialPerceptionAttention
from fpkd.heads.settings import FitSettings


class Adapter(nn.Module):
    """One hidden layer over all of a feature's parts, so each audio layer and face region has weights of its own."""

    def __init__(self, shape: tuple[int, ...], settings: FitSettings, *, is_face: bool) -> None:
        super().__init__()
        self.fpa = FacialPerceptionAttention(*shape).requires_grad_(settings.fpa) if is_face else None
        self.layers = nn.Sequential(
            nn.Dropout(settings.input_dropout), nn.Linear(math.prod(shape), settings.width), nn.GELU()
        )

    def forward(self, values: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """`[turns, width]`, and FPA's weights for a face."""
        weights = None
        if self.fpa:
            shares, weights = self.fpa(values, mask)
            values = shares * shares.shape[1]  # under even attention, each region's mean over the frames
        return self.layers(values.flatten(1)), weights
