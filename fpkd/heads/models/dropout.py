"""Dropout that draws a byte a value. On a CPU, torch's own takes longer than the layer that follows it."""

import torch
from torch import nn


class Dropout(nn.Module):
    def __init__(self, share: float) -> None:
        super().__init__()
        self.threshold = min(round(256 * share), 255)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        if not self.training or not self.threshold:
            return values
        words = torch.empty(values.numel() // 8 + 1, dtype=torch.int64, device=values.device).random_(-(2**63), None)
        draws = words.view(torch.uint8)[: values.numel()].view(values.shape)
        return values * (draws >= self.threshold).to(values.dtype).mul_(256 / (256 - self.threshold))
