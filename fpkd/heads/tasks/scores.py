"""Continuous scores, such as valence and arousal."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from fpkd.core.errors import FpkdError
from fpkd.core.labels import is_blank, label_number, missing_codes
from fpkd.core.turns import Indices
from fpkd.heads.data.labels import Columns, Labels, Truth
from fpkd.heads.predictions import PredictedTurn
from fpkd.heads.scoring.metrics import Metrics, Tallies, mean_where, ratio
from fpkd.heads.tasks.task import Calibration, Outputs, Scores, Task

if TYPE_CHECKING:
    from torch import Tensor

TITLES = {"ccc": "concordance", "pearson": "Pearson's r", "mae": "mean absolute error"}
DIGITS = 6  # significant ones, in a prediction
LARGEST = 1e15
THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
LIKE_SCALES, UNLIKE_SCALES = 0.75, 0.25  # shares of a score's range that every dataset covers
MOST_STRETCH = 4  # a head whose outputs vary less than this share of the truth has found next to nothing


@dataclass(frozen=True)
class TargetScore:
    turns: int
    ccc: float
    ccc_sd: float
    pearson: float
    pearson_sd: float
    mae: float
    mae_sd: float


@dataclass(frozen=True)
class RegressionScores(Scores):
    """Means over the targets. The mean absolute error is in their own units."""

    DECIMALS, PERCENT, PARTS = 3, 100, "targets"
    PART_TITLES: ClassVar = TITLES

    ccc: float
    ccc_sd: float
    ensemble_ccc: float
    ccc_by_seed: list[float]
    pearson: float
    pearson_sd: float
    ensemble_pearson: float
    mae: float
    mae_sd: float
    ensemble_mae: float
    targets: dict[str, TargetScore]

    @property
    def titles(self) -> dict[str, str]:
        return TITLES


def score_of(cell: str) -> float | None:
    return label_number(cell.lower().removesuffix("%").strip())


class Regression(Task):
    """A head predicts each score in standard deviations from its mean over the training turns."""

    KIND, PART, SCORES, PART_SCORES = "scores", "target", RegressionScores, TargetScore
    METRICS, LOWER_IS_BETTER = tuple(TITLES), ("mae",)

    @classmethod
    def checked(cls, labels: Labels, select: str | None, micro_without: tuple[str, ...]) -> Self:
        if micro_without:
            raise FpkdError("--micro-without is for classes and tags, and the target is continuous scores.")
        known = {name: own[~np.isnan(own)] for name, own in zip(labels.names, labels.truth.T, strict=True)}
        ranges = {name: (float(own.min()), float(own.max())) for name, own in known.items() if len(own)}
        return replace(super().checked(labels, select, ()), ranges=ranges)

    @staticmethod
    def read(columns: Columns, notice: Callable[[str], None]) -> Labels:
        truth = []
        for column, cells in columns.cells.items():
            numbers = {cell: score_of(cell) for cell in dict.fromkeys(cells) if not is_blank(cell)}
            for cell, number in numbers.items():
                if number is None or abs(number) > LARGEST:
                    raise columns.fault(column, cell, "which is not a score. Mend it, or leave the cell empty.")
            commas = [cell for cell in numbers if "," in cell]
            if commas and all(map(THOUSANDS.fullmatch, commas)):
                raise columns.fault(column, commas[0], "where the comma may mark decimals or thousands.")
            codes = set() if columns.knows_missing else missing_codes(n for n in numbers.values() if n is not None)
            for cell in (cell for cell, number in numbers.items() if number in codes):
                raise columns.fault(
                    column,
                    cell,
                    f"apart from every other value. If that stands for no score, give --set missing={cell}. "
                    "If it is a score, give --set missing=none.",
                )
            truth.append([numbers.get(cell) for cell in cells])
        return Labels(list(columns.cells), np.array(truth, np.float32).T)

    @staticmethod
    def has(truth: Truth) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(truth))

    def written(self, truth: Truth) -> list[str]:
        return [
            ", ".join(f"{name}={value:g}" for name, value in zip(self.names, row, strict=True) if value == value)
            for row in truth.tolist()
        ]

    def require_learnable(self, truth: Truth) -> None:
        for name, own in zip(self.names, truth.T, strict=True):
            if len(np.unique(own[~np.isnan(own)])) < 2:
                raise FpkdError(f"The training turns don't have two values of {name}, so it can't be learned.")

    def compare_datasets(self, truths: Mapping[str, Truth], notice: Callable[[str], None]) -> None:
        for place, name in enumerate(self.names):
            known = {d: own for d, truth in truths.items() if len(own := truth[~np.isnan(truth[:, place]), place]) > 1}
            ends = np.array([(own.min(), own.max()) for own in known.values()]).reshape(-1, 2)
            if len(ends) > 1 and (shared := (ends[:, 1].min() - ends[:, 0].max()) / self._spans[place]) < LIKE_SCALES:
                ranges = " and ".join(f"{low:g} to {high:g} in {d}" for d, (low, high) in zip(known, ends, strict=True))
                if shared < UNLIKE_SCALES:
                    raise FpkdError(f"The {name} runs from {ranges}. Put the datasets on one scale.")
                notice(f"The {name} runs from {ranges}. They are taken to be on one scale.")

    def head_labels(self, truth: Truth, known: Indices, train: Truth) -> NDArray[Any]:
        mean, sd = _moments(train)
        return ((truth - mean) / sd).astype(np.float32)

    def balanced_weights(self, train: Truth) -> NDArray[np.float64]:
        raise FpkdError("Continuous scores have no classes to balance. Weigh them by name: class_weights=valence=2.")

    @staticmethod
    def losses(logits: Tensor, labels: Tensor, weights: Tensor | None = None, smoothing: float = 0.0) -> Tensor:
        errors = (logits - labels.nan_to_num()).square() * ~labels.isnan()
        return (errors if weights is None else errors * weights).mean(1)

    @staticmethod
    def temperature(logits: Tensor, labels: Tensor) -> float:
        from fpkd.heads.training.calibration import best_temperature

        return best_temperature(lambda temperature: Regression.losses(logits / temperature, labels).sum())

    def calibration(self, logits: Tensor, truth: Truth, known: Indices, train: Truth) -> Calibration:
        """The least squared error hedges towards the mean. Concordance is highest with the truth's own spread."""
        mean, sd = _moments(train)
        spread = logits.numpy().std(0).clip(1 / MOST_STRETCH) if self.metric == "ccc" and len(logits) > 1 else 1
        found = {"mean": mean, "slope": sd / spread, "low": np.nanmin(train, 0), "high": np.nanmax(train, 0)}
        return {name: values.tolist() for name, values in found.items()}

    def outputs(self, logits: Tensor, known: Indices, calibration: Calibration) -> Outputs:
        scores = logits.numpy() * np.array(calibration["slope"]) + calibration["mean"]
        return np.asarray(scores.clip(calibration["low"], calibration["high"]), np.float32)

    def merged(self, outputs: Outputs, members: Sequence[Sequence[int]]) -> Outputs:
        return np.stack([outputs[..., own].mean(-1) for own in members], axis=-1)

    def tallies(self, truth: Truth, outputs: Outputs) -> Tallies:
        known = ~np.isnan(truth)
        origin = mean_where(np.nan_to_num(truth.T).astype(float), known.T)  # or large values would cancel
        x, y = (np.where(known, values - origin, 0) for values in (truth, outputs))
        return np.stack([known, x, y, x * x, y * y, x * y, np.abs(x - y)], axis=1)

    def metrics(self, sums: Tallies) -> Metrics:
        parts = self.part_metrics(sums)
        return {metric: mean_where(parts[metric], parts["turns"] > 0) for metric in TITLES}

    @staticmethod
    def part_metrics(sums: Tallies) -> Metrics:
        """Concordance is Lin's (1989)."""
        _, x, y, xx, yy, xy, error = np.moveaxis(ratio(sums, sums[..., :1, :]), -2, 0)
        covariance, of_x, of_y = xy - x * y, (xx - x * x).clip(0), (yy - y * y).clip(0)
        is_constant = (of_x <= 1e-12 * xx) | (of_y <= 1e-12 * yy)
        return {
            "turns": sums[..., 0, :],
            "ccc": ratio(2 * covariance, of_x + of_y + (x - y) ** 2),
            "pearson": ratio(covariance, np.sqrt(of_x * of_y) * ~is_constant),
            "mae": error,
        }

    def errors(self, truth: Truth, outputs: Outputs) -> NDArray[np.float32]:
        return np.asarray(np.nansum(np.abs(outputs - truth) / self._spans, axis=1))

    def predicted(self, output: Sequence[float]) -> dict[str, Any]:
        return {"scores": {name: float(f"{value:.{DIGITS}g}") for name, value in zip(self.names, output, strict=True)}}

    def columns(self) -> dict[str, Callable[[PredictedTurn], object]]:
        def cell(name: str) -> Callable[[PredictedTurn], object]:
            return lambda turn: turn.scores.get(name)

        return {f"predicted_{name}": cell(name) for name in self.names}

    def influence(self, whole: NDArray[np.float64], without: NDArray[np.float64]) -> float:
        """How far the scores move, as a share of their ranges."""
        return float(np.mean(np.abs(whole - without) / self._spans))

    @property
    def _spans(self) -> NDArray[np.float64]:
        return np.array([np.ptp(self.ranges.get(name, (0, 1))) or 1 for name in self.names], float)


def _moments(train: Truth) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    return np.nanmean(train, 0, dtype=float), np.nanstd(train, 0, dtype=float)
