"""Standardising features with the statistics of the training turns alone."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fpkd.cache.reading import Features
from fpkd.cache.turn import Modality
from fpkd.heads.shards import Shards

CHUNK_TURNS = 128  # in float32 at a time
MIN_SD_SHARE = 0.05  # of the mean standard deviation, so that a dimension that barely varies is not blown up
MAX_DEVIATIONS = 10


class Scaler(NamedTuple):
    mean: torch.Tensor  # text: [width]; audio: [layers, width]; video: [regions, width]
    scale: torch.Tensor


def fit_scaler(modality: Modality, features: Features | Shards, turns: NDArray[np.intp]) -> Scaler:
    count, total, squares = 0, torch.zeros((), dtype=torch.float64), torch.zeros((), dtype=torch.float64)
    for chunk in _chunks(turns):
        values, mask = _read(modality, features, chunk)
        if len(real := values[mask].float()):
            mean = real.mean(0)
            count += len(real)
            total = total + len(real) * mean.double()
            squares = squares + real.sub_(mean).square_().sum(0).double() + len(real) * mean.double() ** 2
    mean = total / count
    sd = (squares / count - mean**2).clamp_min(0).sqrt()
    return Scaler(mean.float(), (1 / sd.clamp_min(max(MIN_SD_SHARE * float(sd.mean()), 1e-3))).float())


def scaled(
    modality: Modality, features: Features, scaler: Scaler, *, overwrite: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    """Values, in float16 and zero where absent, and their mask: `[turns, frames]` for video, else `[turns]`."""
    mask_shape = features.mask.shape if modality == "video" else features.mask.shape[:1]
    shape = (*mask_shape, *scaler.mean.shape)
    is_in_place = overwrite and shape == features.values.shape
    values = torch.from_numpy(features.values if is_in_place else np.empty(shape, np.float16))
    mask = torch.empty(mask_shape, dtype=torch.bool)
    for chunk in _chunks(np.arange(len(values))):
        span = slice(chunk[0], chunk[-1] + 1)
        values[span], mask[span] = scaled_turns(modality, features, scaler, chunk)
    return values, mask


def scaled_turns(
    modality: Modality, features: Features | Shards, scaler: Scaler, turns: NDArray[np.intp]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Some rows of `scaled`, to the last bit."""
    values, mask = _read(modality, features, turns)
    values = values.float().sub_(scaler.mean).mul_(scaler.scale).clamp_(-MAX_DEVIATIONS, MAX_DEVIATIONS).half()
    values.numpy()[~mask.numpy()] = 0
    return values, mask


def _chunks(turns: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    return [turns[start : start + CHUNK_TURNS] for start in range(0, len(turns), CHUNK_TURNS)]


def _read(
    modality: Modality, features: Features | Shards, turns: NDArray[np.intp]
) -> tuple[torch.Tensor, torch.Tensor]:
    arrays = features.read(turns) if isinstance(features, Shards) else (array[turns] for array in features)
    values, mask = map(torch.from_numpy, arrays)
    # The teacher is the text feature averaged over its layers.
    return values.float().mean(1) if modality == "text" else values, mask if modality == "video" else mask.any(1)
