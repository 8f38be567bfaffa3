"""What a head takes and gives. A head is a `torch.nn.Module` made as `Head(shapes, classes, settings)`.

It needs only `forward(batch)`. docs/own-heads.md describes `training_loss`, `after_training` and the other options.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import torch
from torch import nn

from fpkd.core.errors import FpkdError
from fpkd.core.modalities import Layout, Modality, Origin
from fpkd.heads.data.batches import Batch


class Shape(tuple[int, ...]):
    """Of one turn's standardised feature or, for tokens, of one frame's."""

    layout: Layout = "vector"
    is_measures = False
    reduction = 1.0  # how many times more numbers it had before it was projected

    @classmethod
    def of(cls, sizes: Iterable[int], origin: Origin, inputs: int | None = None) -> Self:
        shape = cls(sizes)
        shape.layout, shape.is_measures = origin.layout, origin.is_measures
        shape.reduction = inputs / math.prod(shape) if inputs else 1.0
        return shape


Shapes = Mapping[Modality, Shape]


class StudentOutput(NamedTuple):
    logits: torch.Tensor
    feature: torch.Tensor | None = None  # as wide as the teacher's; None with no teacher, or where nothing reads it


@dataclass(frozen=True)
class Output:
    logits: torch.Tensor  # [turns, classes]
    students: dict[Modality, StudentOutput] = field(default_factory=dict)
    attention: dict[Modality, torch.Tensor] = field(default_factory=dict)  # FPA's weights, [turns, frames, regions]


class Losses(NamedTuple):
    total: torch.Tensor  # what training minimises; the others are for the learning curves
    classification: torch.Tensor
    feature: torch.Tensor


def checked_output(head: nn.Module, returned: object, batch: Batch, classes: int) -> Output:
    """A head may return its logits alone."""
    logits, expected = returned.logits if isinstance(returned, Output) else returned, [len(batch.turns), classes]
    if not isinstance(logits, torch.Tensor) or list(logits.shape) != expected:
        found = list(logits.shape) if isinstance(logits, torch.Tensor) else type(logits).__name__
        raise FpkdError(f"{type(head).__name__} must return logits of shape [turns, classes], {expected}, not {found}.")
    return returned if isinstance(returned, Output) else Output(logits)
