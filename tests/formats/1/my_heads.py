# my_heads.py
import math

import torch
from torch import nn


class GruHead(nn.Module):
    def __init__(self, shapes, classes, settings):
        super().__init__()
        inputs = sum(math.prod(shape) for shape in shapes.values())
        self.turn = nn.Sequential(nn.Dropout(settings.input_dropout), nn.Linear(inputs, settings.width), nn.GELU())
        self.gru = nn.GRU(settings.width, settings.width)
        self.classifier = nn.Linear(2 * settings.width, classes)

    def forward(self, batch):
        turns = self.turn(batch.joined())
        states = [self.gru(passage)[0] for passage in turns.split(batch.lengths)]
        return self.classifier(torch.cat([turns, torch.cat(states)], dim=1))
