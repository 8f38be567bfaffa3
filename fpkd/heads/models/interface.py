"""What a head takes and gives. A head is a `torch.nn.Module` made as `Head(shapes, classes, settings)`."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import nn

from fpkd.cache.turn import Modality
from fpkd.errors import FpkdError
from fpkd.heads.batches import Batch

Shapes = Mapping[Modality, tuple[int, ...]]  # of one turn's standardised feature, or one frame's


class StudentOutput(NamedTuple):
    logits: torch.Tensor
    feature: torch.Tensor | None  # as wide as the teacher's; None in a run without text, or where nothing reads it


class Output(NamedTuple):
    logits: torch.Tensor  # [turns, classes]
    students: dict[Modality, StudentOutput]
    face_weights: torch.Tensor | None = None  # FPA's, [turns, frames, regions]


def run_head(head: nn.Module, batch: Batch, classes: int) -> Output:
    """A head with no students may return its logits alone."""
    output = head(batch)
    output = output if isinstance(output, Output) else Output(output, {})
    expected = [len(batch.turns), classes]
    found = list(output.logits.shape) if isinstance(output.logits, torch.Tensor) else type(output.logits).__name__
    if found != expected:
        raise FpkdError(f"{type(head).__name__} must return logits of shape [turns, classes], {expected}, not {found}.")
    return output
