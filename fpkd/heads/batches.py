"""Batches of turns, each with the earlier turns of its dialogue that it may attend to."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fpkd.cache.turn import Modality, Turn

PASSAGE_TURNS = 64  # a longer dialogue is cut, so that time and memory grow linearly with it


@dataclass(frozen=True)
class Batch:
    """Passages laid end to end, with no padding. Only `visible` says which turns belong together."""

    turns: NDArray[np.intp]  # [n], places in the extraction
    is_target: torch.Tensor  # [n]; the others are context
    values: dict[Modality, torch.Tensor]  # [n, ...], standardised
    masks: dict[Modality, torch.Tensor]  # [n], and [n, frames] for video
    visible: torch.Tensor  # [n, n]: whether the row's turn may attend to the column's
    distance: torch.Tensor  # [n, n]: how many turns earlier the column's turn is
    same_speaker: torch.Tensor  # [n, n]

    def present(self, modality: Modality) -> torch.Tensor:
        return self.masks[modality].view(len(self.turns), -1).any(1)


class Passage(NamedTuple):
    turns: NDArray[np.intp]  # consecutive turns of one dialogue
    is_target: NDArray[np.bool_]


class Dialogues:
    def __init__(
        self,
        turns: Sequence[Turn],
        features: Mapping[Modality, tuple[torch.Tensor, torch.Tensor]],
        context: int,
        device: torch.device,
    ) -> None:
        self.features, self.context, self.device = features, context, device
        by_dialogue = defaultdict(list)
        numbers: dict[str, int] = {}
        for place, turn in enumerate(turns):
            by_dialogue[turn.dialogue].append(place)
        self._dialogues = [np.array(places) for places in by_dialogue.values()]
        # An unknown speaker is nobody else.
        self._speakers = np.array(
            [numbers.setdefault(turn.speaker, place) if turn.speaker else place for place, turn in enumerate(turns)]
        )

    def passages(self, targets: NDArray[np.intp]) -> list[Passage]:
        """Each of `targets` is a target in exactly one."""
        wanted = np.zeros(len(self._speakers), bool)
        wanted[targets] = True
        passages = []
        for dialogue in self._dialogues:
            for start in range(0, len(dialogue), PASSAGE_TURNS):
                if len(own := start + np.flatnonzero(wanted[dialogue[start : start + PASSAGE_TURNS]])):
                    span = np.arange(max(0, own[0] - self.context), own[-1] + 1)
                    passages.append(Passage(dialogue[span], wanted[dialogue[span]] & (span >= start)))
        return passages

    def batch(self, passages: Sequence[Passage]) -> Batch:
        turns = np.concatenate([passage.turns for passage in passages])
        owner = np.repeat(np.arange(len(passages)), [len(passage.turns) for passage in passages])
        distance = np.arange(len(turns))[:, None] - np.arange(len(turns))
        visible = (owner[:, None] == owner) & (distance >= 0) & (distance <= self.context)
        speakers, rows = self._speakers[turns], torch.from_numpy(turns)

        def moved(array: NDArray[np.generic]) -> torch.Tensor:
            return torch.from_numpy(array).to(self.device)

        return Batch(
            turns=turns,
            is_target=moved(np.concatenate([passage.is_target for passage in passages])),
            values={
                m: values.index_select(0, rows).to(self.device).float() for m, (values, _) in self.features.items()
            },
            masks={m: mask[rows].to(self.device) for m, (_, mask) in self.features.items()},
            visible=moved(visible),
            distance=moved(distance),
            same_speaker=moved(speakers[:, None] == speakers),
        )


def grouped(passages: Sequence[Passage], size: int) -> Iterator[list[Passage]]:
    """Runs of passages with about `size` targets each, and no small one left over at the end."""
    counts = np.array([np.count_nonzero(passage.is_target) for passage in passages])
    groups = max(1, round(counts.sum() / size))
    numbers = (np.cumsum(counts) - counts) * groups // counts.sum()
    for places in np.split(np.arange(len(passages)), np.flatnonzero(np.diff(numbers)) + 1):
        yield [passages[place] for place in places]
