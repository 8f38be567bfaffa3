"""Standardising features with the statistics of the training turns alone."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fpkd.cache.reading import Features
from fpkd.cache.turn import Modality

CHUNK_TURNS = 128  # in float32 at a time
MIN_SD_SHARE = 0.05  # of the mean standard deviation, so that a dimension that barely varies is not blown up
MAX_DEVIATIONS = 10


class Scaler(NamedTuple):
    mean: torch.Tensor  # text: [width]; audio: [layers, width]; video: [regions, width]
    scale: torch.Tensor


def fit_scaler(modality: Modality, features: Features, turns: NDArray[np.intp]) -> Scaler:
    count, total, squares = 0, torch.zeros((), dtype=torch.float64), torch.zeros((), dtype=torch.float64)
    for _, values, mask in _chunks(modality, features, turns):
        if len(real := values[mask]):
            mean = real.mean(0)
            count += len(real)
            total = total + len(real) * mean.double()
            squares = squares + (real - mean).square_().sum(0).double() + len(real) * mean.double() ** 2
    mean = total / count
    sd = (squares / count - mean**2).clamp_min(0).sqrt()
    return Scaler(mean.float(), (1 / sd.clamp_min(max(MIN_SD_SHARE * float(sd.mean()), 1e-3))).float())


def scaled(modality: Modality, features: Features, scaler: Scaler) -> tuple[torch.Tensor, torch.Tensor]:
    """Values, in float16 and zero where absent, and their mask: `[turns, frames]` for video, else `[turns]`."""
    mask_shape = features.mask.shape if modality == "video" else features.mask.shape[:1]
    result = torch.empty((*mask_shape, *scaler.mean.shape), dtype=torch.float16)
    masks = torch.empty(mask_shape, dtype=torch.bool)
    for turns, values, mask in _chunks(modality, features, np.arange(len(result))):
        values = values.sub_(scaler.mean).mul_(scaler.scale).clamp_(-MAX_DEVIATIONS, MAX_DEVIATIONS)
        values[~mask] = 0
        result[turns], masks[turns] = values.half(), mask
    return result, masks


def _chunks(
    modality: Modality, features: Features, turns: NDArray[np.intp]
) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
    for chunk in torch.from_numpy(turns).split(CHUNK_TURNS):
        values, mask = torch.from_numpy(features.values)[chunk].float(), torch.from_numpy(features.mask)[chunk]
        # The teacher is the text feature averaged over its layers.
        yield chunk, values.mean(1) if modality == "text" else values, mask if modality == "video" else mask.any(1)
