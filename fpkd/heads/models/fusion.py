"""Multi-head attention across a dialogue's turns (eq. 12 to 14), and across one turn's modalities."""

import math

import torch
from torch import nn

from fpkd.heads.batches import Batch


class DialogueAttention(nn.Module):
    """Q and V come from the strong modality, and K from the weak ones.

    The paper has one vector a turn, and a softmax over one key is always 1. So the keys are those of this turn and of
    the earlier ones.
    """

    def __init__(self, strong_width: int, weak_width: int, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(strong_width, width, bias=False)
        self.key = nn.Linear(weak_width, width, bias=False)
        self.value = nn.Linear(strong_width, width, bias=False)
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, strong: torch.Tensor, weak: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        """`bias`, `[heads or 1, turns, turns]`, is added to the scores, and is minus infinity for a hidden turn."""
        query, key, value = (
            part.unflatten(1, (self.heads, -1)).transpose(0, 1)  # [heads, turns, width / heads]
            for part in (self.query(strong), self.key(weak), self.value(strong))
        )
        weights = (query @ key.transpose(1, 2) / math.sqrt(query.shape[-1]) + bias).softmax(-1)
        fused: torch.Tensor = self.out((weights @ value).transpose(0, 1).flatten(1))
        return fused


def visibility(batch: Batch) -> torch.Tensor:
    return torch.where(batch.visible, 0.0, -math.inf)[None]


class TurnBias(nn.Module):
    """Tells attention how long ago a turn was and whose it is, which eq. 14 alone can't know."""

    # For: this very turn, the one before it, the same speaker, and the log of the distance. The attention heads
    # start on the speaker's recent turns, the last turn, the speaker's whole past and the others' recent turns.
    STARTS = ((0, 0, 3, -1), (-3, 3, 0, -1), (0, 0, 3, 0), (0, 0, -3, -1))

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.tensor([self.STARTS[head % 4] for head in range(heads)], dtype=torch.float))

    def forward(self, batch: Batch) -> torch.Tensor:
        distance = batch.distance.abs()
        facts = torch.stack([distance == 0, distance == 1, batch.speakers[:, None] == batch.speakers, distance.log1p()])
        return torch.einsum("hf,fqk->hqk", self.weight, facts) + visibility(batch)


class ModalityAttention(nn.Module):
    """Weighs the modalities that a turn has, so that a dialogue of one turn gains from attention too."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.score = nn.Linear(width, heads)

    def forward(self, vectors: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        """From `[turns, modalities, width]` and `[turns, modalities]` to `[turns, width]`."""
        scores: torch.Tensor = self.score(vectors)
        weights = scores.masked_fill(~present[..., None], torch.finfo(scores.dtype).min).softmax(1)
        return (weights[..., None] * vectors.view(*scores.shape, -1)).sum(1).flatten(1)
