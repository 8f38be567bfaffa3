"""Heads that see one turn's features joined end to end, and nothing else."""

import math

import torch
from torch import nn

from fpkd.heads.batches import Batch
from fpkd.heads.models.adapters import InputLayer
from fpkd.heads.models.dropout import Dropout
from fpkd.heads.models.interface import Shapes
from fpkd.heads.settings import FitSettings


def joined_width(shapes: Shapes) -> int:
    """Of `Batch.joined()`."""
    return sum(math.prod(shape) for shape in shapes.values())


def hidden_layer(inputs: int, settings: FitSettings) -> nn.Sequential:
    return nn.Sequential(InputLayer(inputs, settings.width, settings), nn.GELU(), Dropout(settings.dropout))


class LinearHead(nn.Module):
    def __init__(self, shapes: Shapes, classes: int, settings: FitSettings) -> None:
        super().__init__()
        self.classifier = InputLayer(joined_width(shapes), classes, settings)
        nn.init.zeros_(self.classifier.weight)  # training never removes noise from directions that its turns lack

    def forward(self, batch: Batch) -> torch.Tensor:
        logits: torch.Tensor = self.classifier(batch.joined())
        return logits


class ConcatHead(nn.Module):
    def __init__(self, shapes: Shapes, classes: int, settings: FitSettings) -> None:
        super().__init__()
        self.hidden = hidden_layer(joined_width(shapes), settings)
        self.classifier = nn.Linear(settings.width, classes)

    def forward(self, batch: Batch) -> torch.Tensor:
        logits: torch.Tensor = self.classifier(self.hidden(batch.joined()))
        return logits
