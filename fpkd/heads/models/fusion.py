"""Multi-head attention across a dialogue's turns (eq. 12 to 14), and across one turn's modalities."""

import math
from typing import Any

import torch
from torch import nn

from fpkd.heads.data.batches import Batch
from fpkd.heads.models.layers import Rows

ALL = slice(None)


class DialogueAttention(nn.Module):
    """Q and V come from the strong modality, and K from the weak ones.

    The paper has one vector a turn, and a softmax over one key is always 1. So the keys are those of this turn and of
    the earlier ones. With no weak modality all keys would be equal, and the bias alone decides.
    """

    def __init__(self, strong_width: int, weak_width: int, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        if weak_width:
            self.query = nn.Linear(strong_width, width, bias=False)
            self.key = nn.Linear(weak_width, width, bias=False)
        self.value = nn.Linear(strong_width, width, bias=False)
        self.out = nn.Linear(width, width, bias=False)

    def forward(
        self, strong: torch.Tensor, weak: list[torch.Tensor], bias: torch.Tensor | None, rows: Rows = ALL
    ) -> torch.Tensor:
        """`bias`, `[heads or 1, rows, turns]`, is added to the scores, and is minus infinity for a hidden turn. With
        none, each turn sees itself alone."""
        if bias is None:
            return torch.as_tensor(self.out(self.value(strong[rows])))

        def by_head(part: torch.Tensor) -> Any:
            """`[heads, turns, width / heads]`"""
            return part.unflatten(1, (self.heads, -1)).transpose(0, 1)

        scores = bias
        if weak:
            query, key = by_head(self.query(strong[rows])), by_head(self.key(torch.cat(weak, dim=1)))
            scores = query @ key.transpose(1, 2) / math.sqrt(query.shape[-1]) + bias
        fused: torch.Tensor = self.out((scores.softmax(-1) @ by_head(self.value(strong))).transpose(0, 1).flatten(1))
        return fused


def visibility(batch: Batch, rows: Rows = ALL) -> torch.Tensor:
    return torch.where(batch.visible[rows], 0.0, -math.inf)[None]


class TurnBias(nn.Module):
    """Tells attention how long ago a turn was and whose it is, which eq. 14 alone can't know."""

    # For: this very turn, its neighbour, the same speaker, the log of the distance, and the distance. The attention
    # heads start on the speaker's last turns, the neighbour, the speaker's lasting mood and the others' last turns.
    STARTS = ((0, 0, 3, -1, 0), (-3, 3, 0, -1, 0), (0, 0, 4, 0, -0.2), (0, 0, -3, -1, 0))
    # At the learning rate that suits the layers, these few numbers would hardly move in a whole training.
    PACES = (50, 50, 50, 25, 2.5)

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.change = nn.Parameter(torch.zeros(heads, len(self.PACES)))

    def forward(self, batch: Batch, rows: Rows) -> torch.Tensor:
        starts = self.change.new_tensor([self.STARTS[head % len(self.STARTS)] for head in range(len(self.change))])
        distance, same_speaker = batch.distance[rows].abs(), batch.speakers[rows][:, None] == batch.speakers
        facts = torch.stack([distance == 0, distance == 1, same_speaker, distance.log1p(), distance])
        weights = starts + self.change * self.change.new_tensor(self.PACES)
        return torch.einsum("hf,fqk->hqk", weights, facts) + visibility(batch, rows)


class ModalityAttention(nn.Module):
    """Weighs the modalities that a turn has, so that a dialogue of one turn gains from attention too."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.score = nn.Linear(width, heads)

    def forward(self, vectors: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
        """From `[turns, modalities, width]` and shares of 0 to 1, `[turns, modalities]`, to `[turns, width]`."""
        scores: torch.Tensor = self.score(vectors)
        weights = (scores + (shares[..., None] + 1e-30).log()).softmax(1)
        return (weights[..., None] * vectors.view(*scores.shape, -1)).sum(1).flatten(1)
