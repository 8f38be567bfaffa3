"""Dropout that draws a byte a value. On a CPU, torch's own takes longer than the layer that follows it."""

import torch
from torch import nn


class Drawing(nn.Module):
    """Draws from `generator`, so that heads can train at the same time. With none, it draws from torch's own."""

    generator: torch.Generator | None = None


class Dropout(Drawing):
    def __init__(self, share: float) -> None:
        super().__init__()
        self.threshold = min(round(256 * share), 255)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        if not self.training or not self.threshold:
            return values
        words = torch.empty(values.numel() // 8 + 1, dtype=torch.int64, device=values.device)
        words.random_(-(2**63), None, generator=self.generator)
        kept = words.view(torch.uint8)[: values.numel()].view(values.shape).ge_(self.threshold)  # quicker than booleans
        factors = kept.to(values.dtype).mul_(256 / (256 - self.threshold))
        return values * factors if values.requires_grad else factors.mul_(values)
