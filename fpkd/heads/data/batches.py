"""Batches of turns, each with the earlier turns of its dialogue that it may attend to."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fpkd.core.modalities import Modality
from fpkd.core.turns import Indices, Turn
from fpkd.heads.settings import FitSettings

PASSAGE_TURNS = 64  # a longer dialogue is cut, so that time and memory grow linearly with it
MAX_CONTEXT_RATIO = 4
PREDICTION_BATCH = 128

Reader = Callable[[Indices], tuple[torch.Tensor, torch.Tensor]]  # gives those turns' standardised values and mask


@dataclass(frozen=True)
class Batch:
    """Passages, each some consecutive turns of one dialogue, laid end to end with no padding."""

    turns: Indices  # [n], indices in the extraction
    lengths: list[int]  # of the passages
    is_target: torch.Tensor  # [n]; the others are context
    speakers: torch.Tensor  # [n], a number for each
    float16: dict[Modality, torch.Tensor]  # [n, ...], standardised, in float16, and zero where absent
    masks: dict[Modality, torch.Tensor]  # [n], and [n, frames] for tokens
    window: tuple[int, int]  # how many earlier and later turns a turn may attend to

    @functools.cached_property
    def values(self) -> dict[Modality, torch.Tensor]:
        return {modality: half.float() for modality, half in self.float16.items()}

    def present(self, modality: Modality) -> torch.Tensor:
        mask = self.masks[modality]
        return mask if mask.ndim == 1 else mask.any(1)

    def joined(self) -> torch.Tensor:
        """`[n, width]`: every modality's values end to end, with tokens averaged over their frames."""
        return torch.cat([self._over_frames(modality).flatten(1) for modality in self.values], dim=1)

    def vector(self, modality: Modality) -> torch.Tensor:
        """`[n, width]`: one modality's values, averaged over any frames, regions and layers."""
        return (
            self.float16[modality].float() if self.float16[modality].ndim == 2 else self._over_frames(modality).mean(1)
        )

    def _over_frames(self, modality: Modality) -> torch.Tensor:
        values, mask = self.values[modality], self.masks[modality]
        return values if mask.ndim == 1 else values.sum(1) / mask.sum(1).clamp_min(1)[:, None, None]

    @property
    def has_context(self) -> bool:
        return len(self.lengths) < len(self.turns)

    @functools.cached_property
    def distance(self) -> torch.Tensor:
        """`[n, n]`: how many turns earlier the column's turn is than the row's."""
        places = torch.arange(len(self.turns), device=self.speakers.device)
        return places[:, None] - places

    @functools.cached_property
    def visible(self) -> torch.Tensor:
        """`[n, n]`: whether the row's turn may attend to the column's."""
        owner = torch.from_numpy(np.repeat(np.arange(len(self.lengths)), self.lengths)).to(self.speakers.device)
        return (owner[:, None] == owner) & (self.distance <= self.window[0]) & (self.distance >= -self.window[1])


class Passage(NamedTuple):
    turns: Indices
    is_target: NDArray[np.bool_]


class Dialogues:
    def __init__(
        self,
        turns: Sequence[Turn],
        inputs: Mapping[Modality, Reader],
        settings: FitSettings,
        device: torch.device,
    ) -> None:
        self.device, self._inputs = device, inputs
        self._window = settings.context, settings.context if settings.later_turns else 0
        by_dialogue = defaultdict(list)
        for place, turn in enumerate(turns):
            by_dialogue[turn.dialogue].append(place)
        earlier, later = self._window
        step = PASSAGE_TURNS if earlier else 1  # with no context, not even a recurrent head gets any
        self._all, self._passage_of = list[Passage](), np.zeros(len(turns), np.intp)
        for dialogue in map(np.array, by_dialogue.values()):
            for start in range(0, len(dialogue), step):
                span = np.arange(max(0, start - earlier), min(len(dialogue), start + step + later))
                self._passage_of[dialogue[start : start + step]] = len(self._all)
                self._all.append(Passage(dialogue[span], (span >= start) & (span < start + step)))
        numbers: dict[str, int] = {}
        self._speakers = torch.tensor([numbers.setdefault(turn.speaker, len(numbers)) for turn in turns])

    def __len__(self) -> int:
        return len(self._speakers)

    def passages(self, targets: Indices) -> list[Passage]:
        """Each of `targets` is a target in exactly one. The cuts are the same whichever turns are asked for."""
        wanted = np.zeros(len(self), bool)
        wanted[targets] = True
        numbers = np.unique(self._passage_of[targets]).tolist()
        return [Passage(turns, wanted[turns] & is_own) for turns, is_own in map(self._all.__getitem__, numbers)]

    def batches(self, targets: Indices) -> Iterator[Batch]:
        """For prediction."""
        return map(self.batch, grouped(self.passages(targets), PREDICTION_BATCH))

    def batch(self, passages: Sequence[Passage]) -> Batch:
        turns = np.concatenate([passage.turns for passage in passages])
        found = {modality: read(turns) for modality, read in self._inputs.items()}
        return Batch(
            turns=turns,
            lengths=[len(passage.turns) for passage in passages],
            is_target=torch.from_numpy(np.concatenate([passage.is_target for passage in passages])).to(self.device),
            speakers=self._speakers[torch.from_numpy(turns)].to(self.device),
            float16={modality: values.to(self.device) for modality, (values, _) in found.items()},
            masks={modality: mask.to(self.device) for modality, (_, mask) in found.items()},
            window=self._window,
        )


def grouped(passages: Sequence[Passage], size: int) -> list[list[Passage]]:
    """Runs of passages with about `size` targets each, and no small one left over at the end."""
    if not passages:
        return []
    # Where labels are sparse, context counts too, which keeps a batch's attention within bounds.
    counts = np.array([max(np.count_nonzero(p.is_target), len(p.turns) / MAX_CONTEXT_RATIO) for p in passages])
    groups = max(1, round(counts.sum() / size))
    numbers = (np.cumsum(counts) - counts) * groups // counts.sum()
    starts = [0, *(np.flatnonzero(np.diff(numbers)) + 1), len(passages)]
    return [list(passages[start:stop]) for start, stop in itertools.pairwise(starts)]
