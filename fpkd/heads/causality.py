"""Finding out whether a trained head looks at later turns, or at other dialogues in its batch."""

import torch
from torch import nn

from fpkd.heads.batches import Dialogues, Passage
from fpkd.heads.models.interface import run_head
from fpkd.heads.splits import Places

PASSAGES_TRIED = 4
TOLERANCE = 1e-4  # in probability


@torch.no_grad()
def proves_causal(head: nn.Module, dialogues: Dialogues, turns: Places, classes: int) -> bool:
    """Whether the beginnings of some long passages, each alone, get the same probabilities as within a whole batch."""

    def probabilities(passages: list[Passage]) -> tuple[torch.Tensor, ...]:
        batch = dialogues.batch(passages)
        return torch.split(run_head(head.eval(), batch, classes).logits.softmax(1), batch.lengths)

    passages = sorted(dialogues.passages(turns), key=lambda passage: -len(passage.turns))[:PASSAGES_TRIED]
    for passage, whole in zip(passages, probabilities(passages), strict=True):
        for length in {1, (len(whole) + 1) // 2, max(1, len(whole) - 1)}:
            (alone,) = probabilities([Passage(passage.turns[:length], passage.is_target[:length])])
            if not torch.allclose(alone, whole[:length], rtol=0, atol=TOLERANCE):
                return False
    return True
