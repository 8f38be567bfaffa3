"""A run's heads, loaded once, as one model for turns that are in no cache."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fpkd.cache.reading import Features
from fpkd.cache.turn import Modality, Turn
from fpkd.errors import FpkdError
from fpkd.heads.batches import Batch, Dialogues, grouped
from fpkd.heads.models.interface import run_head
from fpkd.heads.runs import Run
from fpkd.heads.scaling import Scaler, scaled
from fpkd.heads.training import Trained

BATCH_TURNS = 64


class Verdict(NamedTuple):
    place: int
    probabilities: NDArray[np.float32]  # [classes]
    without: dict[Modality, NDArray[np.float32]]  # the same with each modality hidden, if asked for
    face_weights: NDArray[np.float32] | None  # [frames, regions]


class Ensemble:
    def __init__(self, run: Run, device: torch.device, fold: int | None, seed: int | None) -> None:
        self._settings, self._device = run.settings, device
        self.classes: list[str] = run.record["classes"]
        entries = run.record["heads"]
        for name, asked in (("fold", fold), ("seed", seed)):
            if asked is not None and asked not in (known := sorted({entry[name] for entry in entries})):
                raise FpkdError(f"{run.folder} has no {name} {asked}. Choose from: {', '.join(map(str, known))}.")
            entries = [entry for entry in entries if asked in (None, entry[name])]
        self._folds: dict[int, list[Trained]] = {}
        for entry in entries:
            self._folds.setdefault(entry["fold"], []).append(trained := run.load(entry))
            trained.head.to(device)

    def verdicts(
        self, turns: Sequence[Turn], read: Callable[[list[int]], Mapping[Modality, Features | None]], *, explain: bool
    ) -> Iterator[Verdict]:
        """The mean over the heads, for every turn. `read` is asked for a few turns' features at a time."""
        dialogues = Dialogues(turns, {}, self._settings, self._device)
        for group in grouped(dialogues.passages(np.arange(len(turns))), BATCH_TURNS):
            frame = dialogues.batch(group)
            features = read(frame.turns.tolist())
            hidden = [modality for modality, feature in features.items() if explain and feature]
            votes, face_weights = [], []
            for heads in self._folds.values():  # a fold's heads share their scalers
                inputs = {m: head_input(m, s, features.get(m), len(frame.turns)) for m, s in heads[0].scalers.items()}
                batches = [self._filled(frame, inputs, modality) for modality in (None, *hidden)]
                for trained in heads:
                    probabilities, weights = zip(*(self._vote(trained, batch) for batch in batches), strict=True)
                    votes.append(probabilities)
                    face_weights += [] if weights[0] is None else [weights[0]]
            whole, *without = np.mean(votes, axis=0)
            attention = np.mean(face_weights, axis=0) if face_weights else None
            for row in np.flatnonzero(frame.is_target.cpu().numpy()):
                changed = {modality: found[row] for modality, found in zip(hidden, without, strict=True)}
                yield Verdict(int(frame.turns[row]), whole[row], changed, None if attention is None else attention[row])

    def _filled(
        self, frame: Batch, inputs: Mapping[Modality, tuple[torch.Tensor, torch.Tensor]], hidden: Modality | None
    ) -> Batch:
        values = {m: values.to(self._device) * (m != hidden) for m, (values, _) in inputs.items()}
        return replace(
            frame, halves=values, masks={m: k.to(self._device) & (m != hidden) for m, (_, k) in inputs.items()}
        )

    @torch.no_grad()
    def _vote(self, trained: Trained, batch: Batch) -> tuple[NDArray[np.float32], NDArray[np.float32] | None]:
        output = run_head(trained.head, batch, len(trained.classes))
        probabilities = np.zeros((len(batch.turns), len(self.classes)), np.float32)
        own = (output.logits.float() / trained.temperature).softmax(1).cpu().numpy()
        probabilities[:, [self.classes.index(name) for name in trained.classes]] = own
        weights = output.face_weights if self._settings.fpa else None
        return probabilities, None if weights is None else weights.float().cpu().numpy()


def head_input(
    modality: Modality, scaler: Scaler, features: Features | None, turns: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Standardised. With no `features`, the modality is absent from every turn."""
    if features is None:
        shape = scaler.mean.shape if modality == "audio" else (1, *scaler.mean.shape)
        features = Features(np.zeros((turns, *shape), np.float16), np.zeros((turns, shape[0]), bool))
    return scaled(modality, features, scaler)
