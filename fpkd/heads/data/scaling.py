"""Standardising features with the statistics of the training turns alone."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from fpkd.core.features import Features
from fpkd.core.modalities import Layout, Origin
from fpkd.core.turns import Indices
from fpkd.heads.data.projection import SAMPLE_TURNS, fit_basis, project

CHUNK_TURNS = 128  # in float32 at a time
MIN_SD_SHARE = 0.05  # of an embedding's mean standard deviation, so that a dimension that barely varies is not blown up
RESOLUTION = 1e-7  # of float32; a measure that varies by less than this share of its size is constant
MAX_DEVIATIONS = 10


class Scaler(NamedTuple):
    mean: torch.Tensor  # [width], [layers, width] or [regions, width]
    scale: torch.Tensor
    basis: torch.Tensor | None = None  # where the standardised feature is projected

    def shape(self, layout: Layout) -> torch.Size:
        """Of a turn's result, or for tokens a frame's."""
        if self.basis is None:
            return self.mean.shape
        return self.basis.shape[::2] if layout == "tokens" else self.basis.shape[2:]


def fit_scaler(origin: Origin, read: Callable[[Indices], Features], turns: Indices) -> Scaler:
    count, total, squares = (torch.zeros((), dtype=torch.float64) for _ in range(3))
    for chunk in _chunks(turns):
        values, mask = _as_heads_see(origin.layout, read(chunk))
        if not len(real := values[mask].double() if origin.is_measures else values[mask].float()):
            continue
        if origin.is_measures:  # only these have empty cells
            known, mean = (~real.isnan()).sum(0), real.nanmean(0).nan_to_num()
            real = torch.where(real.isnan(), mean, real)
        else:
            known, mean = torch.tensor(len(real)), real.mean(0)
        count, total = count + known, total + known * mean.double()
        squares = squares + real.sub_(mean).square_().sum(0).double() + known * mean.double() ** 2
    mean = total / count.clamp_min(1)
    sd = (squares / count.clamp_min(1) - mean**2).clamp_min(0).sqrt()
    if origin.is_measures:  # each in its own unit, so another column's spread says nothing of this one's
        return Scaler(mean.float(), torch.where(sd > RESOLUTION * mean.abs() + 1e-36, 1 / sd, 0).float())
    return Scaler(mean.float(), (1 / sd.clamp_min(max(MIN_SD_SHARE * float(sd.mean()), 1e-3))).float())


def fit_projecting_scaler(origin: Origin, read: Callable[[Indices], Features], turns: Indices, width: int) -> Scaler:
    """From an even sample of `turns`, which must all have the feature."""
    sample = read(turns[np.unique(np.linspace(0, len(turns) - 1, SAMPLE_TURNS).round().astype(np.intp))])
    scaler = fit_scaler(origin, sample.rows, np.arange(len(sample.values)))
    values, mask = standardised_in_place(origin, scaler, sample)
    return scaler._replace(basis=fit_basis(values[mask], width, is_tokens=origin.layout == "tokens"))


def standardised(origin: Origin, scaler: Scaler, features: Features) -> tuple[torch.Tensor, torch.Tensor]:
    """Values in float16, and their mask: `[turns, frames]` for tokens, or else `[turns]`.

    What is absent or empty is zero, which is the training turns' mean.
    """
    if scaler.basis is not None and not (present := features.present).all():  # the absent need no projecting
        values, mask = all_absent(origin, scaler, len(present), features.mask.shape[1])
        if present.any():
            rows = torch.from_numpy(present)
            values[rows], mask[rows] = standardised(origin, scaler, features.rows(np.flatnonzero(present)))
        return values, mask
    values, mask = _as_heads_see(origin.layout, features)
    values = values.to(torch.float32, copy=True).sub_(scaler.mean).mul_(scaler.scale)
    values = (values.nan_to_num_() if origin.is_measures else values).clamp_(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    if scaler.basis is not None:
        values = project(values, scaler.basis, is_tokens=origin.layout == "tokens")
    values = values.to(torch.float16, memory_format=torch.contiguous_format)
    values.numpy()[~mask.numpy()] = 0
    return values, mask


def standardised_in_chunks(
    origin: Origin, scaler: Scaler, read: Callable[[Indices], Features], turns: Indices
) -> tuple[torch.Tensor, torch.Tensor]:
    """For a scaler that projects: the whole features are never in memory."""
    values, mask = all_absent(origin, scaler, len(turns), read(turns[:1]).mask.shape[1])
    for start, chunk in zip(itertools.count(0, CHUNK_TURNS), _chunks(turns)):
        rows = slice(start, start + len(chunk))
        values[rows], mask[rows] = standardised(origin, scaler, read(chunk))
    return values, mask


def standardised_in_place(origin: Origin, scaler: Scaler, features: Features) -> tuple[torch.Tensor, torch.Tensor]:
    """The same to the last bit, a few turns at a time, and over `features` if the result fits there."""
    shape = standardised(origin, scaler, features.rows(np.arange(1)))[0].shape[1:]
    fits = features.values.shape[1:] == shape and features.values.dtype == np.float16
    values = torch.from_numpy(features.values if fits else np.empty((len(features.values), *shape), np.float16))
    masks = []
    for chunk in _chunks(np.arange(len(values))):
        values[chunk[0] : chunk[-1] + 1], mask = standardised(origin, scaler, features.rows(chunk))
        masks.append(mask)
    return values, torch.cat(masks)


def all_absent(origin: Origin, scaler: Scaler, turns: int, frames: int = 1) -> tuple[torch.Tensor, torch.Tensor]:
    mask = torch.zeros((turns, frames) if origin.layout == "tokens" else turns, dtype=torch.bool)
    return torch.zeros(*mask.shape, *scaler.shape(origin.layout), dtype=torch.float16), mask


def input_shape(layout: Layout, features: Features) -> torch.Size:
    return _as_heads_see(layout, features)[0].shape[2 if layout == "tokens" else 1 :]


def _chunks(turns: Indices) -> list[Indices]:
    return [turns[start : start + CHUNK_TURNS] for start in range(0, len(turns), CHUNK_TURNS)]


def _as_heads_see(layout: Layout, features: Features) -> tuple[torch.Tensor, torch.Tensor]:
    values, mask = map(torch.from_numpy, features)
    if layout == "vector" and values.ndim == 3:  # a text encoder's layers
        values = values.float().mean(1)
    return values, mask if layout == "tokens" else mask.any(1)
