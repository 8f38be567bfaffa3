"""The baselines, which see a turn's features joined end to end: linear, one hidden layer, and DialogueRNN."""

import numpy as np
import torch
from torch import nn
from torch.nn.functional import one_hot
from torch.nn.utils.rnn import pad_sequence

from fpkd.core.turns import Indices
from fpkd.heads.data.batches import Batch
from fpkd.heads.models.interface import Shapes
from fpkd.heads.models.layers import Dropout, InputLayer
from fpkd.heads.settings import FitSettings


def hidden_layer(shapes: Shapes, settings: FitSettings) -> nn.Sequential:
    return nn.Sequential(InputLayer(shapes.values(), settings.width, settings), nn.GELU(), Dropout(settings.dropout))


class LinearHead(nn.Module):
    trains_in_threads = True
    unused_settings = ("fpa", "beta", "modality_dropout", "width", "dropout")

    def __init__(self, shapes: Shapes, classes: int, settings: FitSettings) -> None:
        super().__init__()
        self.classifier = InputLayer(shapes.values(), classes, settings)
        nn.init.zeros_(self.classifier.weight)  # training never removes noise from directions that its turns lack

    def forward(self, batch: Batch) -> torch.Tensor:
        logits: torch.Tensor = self.classifier(batch.joined())
        return logits


class ConcatHead(nn.Module):
    trains_in_threads = True

    def __init__(self, shapes: Shapes, classes: int, settings: FitSettings) -> None:
        super().__init__()
        self.hidden = hidden_layer(shapes, settings)
        self.classifier = nn.Linear(settings.width, classes)

    def forward(self, batch: Batch) -> torch.Tensor:
        logits: torch.Tensor = self.classifier(self.hidden(batch.joined()))
        return logits


class Recurrence(nn.Module):
    """Three GRUs: one for the state of the conversation, one for each party's, and one for the emotion."""

    def __init__(self, turn_width: int, width: int) -> None:
        super().__init__()
        self.conversation = nn.GRUCell(turn_width + width, width)
        self.party = nn.GRUCell(turn_width + width, width)
        self.emotion = nn.GRUCell(width, width)
        self.attention = nn.Linear(turn_width, width, bias=False)

    def forward(self, passages: list[torch.Tensor], speakers: list[torch.Tensor]) -> list[torch.Tensor]:
        turns = pad_sequence(passages)  # [steps, passages, width]
        speaks = one_hot(pad_sequence(speakers))[..., None].to(turns.dtype)  # [steps, passages, parties, 1]
        conversation = emotion = context = turns.new_zeros(len(passages), self.emotion.hidden_size)
        parties = torch.zeros_like(speaks[0] * emotion[:, None])
        history: list[torch.Tensor] = []
        emotions = []
        for turn, query, speaker in zip(turns, self.attention(turns), speaks, strict=True):
            own = (parties * speaker).sum(1)
            if history:
                earlier = torch.stack(history)
                context = ((earlier * query).sum(2, keepdim=True).softmax(0) * earlier).sum(0)
            history.append(conversation := self.conversation(torch.cat([turn, own], 1), conversation))
            own = self.party(torch.cat([turn, context], 1), own)
            parties = torch.lerp(parties, own[:, None], speaker)
            emotions.append(emotion := self.emotion(own, emotion))
        return [states[: len(passage)] for states, passage in zip(torch.stack(emotions, 1), passages, strict=True)]


class DialogueRnnHead(nn.Module):
    """With `later_turns` it is BiDialogueRNN: a second recurrence runs backwards."""

    trains_in_threads = True

    def __init__(self, shapes: Shapes, classes: int, settings: FitSettings) -> None:
        super().__init__()
        width, directions = settings.width, 2 if settings.later_turns else 1
        self.turns = hidden_layer(shapes, settings)
        self.recurrences = nn.ModuleList(Recurrence(width, width) for _ in range(directions))
        self.classifier = nn.Sequential(
            nn.Linear(directions * width, width), nn.ReLU(), Dropout(settings.dropout), nn.Linear(width, classes)
        )

    def forward(self, batch: Batch) -> torch.Tensor:
        turns, states = self.turns(batch.joined()), []
        for recurrence, step, reach in zip(self.recurrences, (1, -1), batch.window, strict=False):
            windows, ends = _windows(batch, step, reach)
            rows = [torch.from_numpy(window).to(turns.device) for window in windows]
            speakers = [batch.speakers[own].unique(return_inverse=True)[1] for own in rows]
            passages = turns[torch.cat(rows)].split(list(map(len, rows)))
            states.append(torch.cat(recurrence(list(passages), speakers))[ends])
        logits: torch.Tensor = self.classifier(torch.cat(states, dim=1))
        return logits


def _windows(batch: Batch, step: int, reach: int) -> tuple[list[Indices], Indices]:
    """The runs of rows to go through in that direction, so that no target's state draws on more than `reach` turns,
    and where each row's state lies among theirs. The first `reach` turns of a passage share one run."""
    is_target, windows = batch.is_target.cpu().numpy(), []
    ends, count = np.zeros(len(is_target), np.intp), 0
    for passage in np.split(np.arange(len(is_target)), np.cumsum(batch.lengths[:-1], dtype=np.intp)):
        rows = passage[::step].copy()
        windows.append(rows[: reach + 1])
        ends[rows] = count + np.minimum(np.arange(len(rows)), reach)  # a context turn's state is never read
        count += len(windows[-1])
        for last in range(reach + 1, len(rows)):
            if is_target[rows[last]]:
                windows.append(rows[last - reach : last + 1])
                count += reach + 1
                ends[rows[last]] = count - 1
    return windows, ends
