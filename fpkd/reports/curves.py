"""Learning curves, laid out in percent of their plot's width and height."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fpkd.heads.record import HeadRecord

MOST_STEPS = 5
TITLES = {
    "classification_loss": "Prediction loss on train",
    "feature_loss": "Distillation loss on train",
    "dev_loss": "Loss on dev",
}

Ticks = list[tuple[float, str]]  # percent from the left or the top, and label


class Plot(NamedTuple):
    lines: list[str]  # a head's points, as SVG writes them
    mean: str  # over the epochs that every head had
    across: Ticks
    down: Ticks


def learning_curves(heads: Sequence[HeadRecord], metric: str) -> dict[str, Plot | None]:
    """By title. None for a loss that was always zero."""
    return {
        title: _plot([[getattr(epoch, name) or 0.0 for epoch in head.epochs] for head in heads])
        for name, title in (TITLES | {"dev_score": f"{metric} on dev"}).items()
    }


def _plot(series: list[list[float]]) -> Plot | None:
    values = np.concatenate(series)
    if not values.any():
        return None
    step = _round_step(np.ptp(values) or abs(values.max()))
    low = math.floor(values.min() / step)
    high = max(math.ceil(values.max() / step), low + 1)
    epochs, shared = max(map(len, series)), min(map(len, series))

    def x(epoch: int) -> float:
        return 100 * (epoch - 1) / (epochs - 1) if epochs > 1 else 50

    def y(value: float) -> float:
        return float(100 * (high - value / step) / (high - low))

    def points(line: Sequence[float]) -> str:
        found = [f"{x(epoch):.1f},{y(value):.1f}" for epoch, value in enumerate(line, 1)]
        return " ".join([found[0], *found])  # so that a single epoch is drawn, as a dot

    stride = math.ceil(_round_step(epochs))
    return Plot(
        [points(line) for line in series],
        points(np.mean([line[:shared] for line in series], axis=0).tolist()),
        [(x(epoch), str(epoch)) for epoch in sorted({1, *range(stride, epochs + 1, stride)})],
        [(y(count * step), f"{count * step:g}") for count in range(low, high + 1)],
    )


def _round_step(span: float) -> float:
    """1, 2 or 5 times a power of ten."""
    least = span / MOST_STEPS
    power = 10.0 ** math.floor(math.log10(least))
    return next(digit * power for digit in (1, 2, 5, 10) if digit * power >= least)
