"""Facial perception attention (eq. 8)."""

import math

import torch
from torch import nn

USUAL_WIDTH = 384


class FacialPerceptionAttention(nn.Module):
    """One softmax over every region of every frame. A token's score is `gain * query[region] . token +
    bias[region]`, where the fixed gain evens out how fast narrow and wide tokens move it."""

    def __init__(self, regions: int, width: int, reduction: float = 1.0) -> None:
        super().__init__()
        self.gain = math.sqrt(USUAL_WIDTH / width * reduction)
        # At zero, attention starts out as the plain mean.
        self.query = nn.Parameter(torch.zeros(regions, width))
        self.bias = nn.Parameter(torch.zeros(regions))

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Takes tokens `[turns, frames, regions, width]` and a mask `[turns, frames]`.

        Returns each region's share of the weighted sum, `[turns, regions, width]`, and the weights
        `[turns, frames, regions]`. A turn's weights add up to 1, or are all 0 if it has no face.
        """
        turns, frames, regions, width = tokens.shape
        # Laid out by region, both sums are matrix products, and neither needs a second array as large as the tokens.
        tokens = self.query.new_empty(regions, turns, frames, width).copy_(tokens.permute(2, 0, 1, 3))
        products = self.query[:, None] @ tokens.flatten(1, 2).mT
        scores = self.gain * products.view(regions, turns, frames).permute(1, 2, 0) + self.bias
        scores = scores.masked_fill(~mask[..., None], torch.finfo(scores.dtype).min)
        weights = scores.flatten(1).softmax(1).view(scores.shape) * mask[..., None]
        shares = weights.permute(2, 0, 1).contiguous()[:, :, None] @ tokens
        return shares[:, :, 0].transpose(0, 1), weights
