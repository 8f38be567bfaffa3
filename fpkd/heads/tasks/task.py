"""What every task does. `report`, `compare` and `runs` use tasks too, so torch is imported only to train or predict."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from fpkd.core.errors import require_choice
from fpkd.core.turns import Indices
from fpkd.heads.data.labels import Columns, Labels, Truth
from fpkd.heads.predictions import PredictedTurn
from fpkd.heads.scoring.metrics import Metrics, Tallies

if TYPE_CHECKING:
    from torch import Tensor

BALANCED = "balanced"

Outputs = NDArray[np.float32]  # [..., turns, width]. Those of several heads can be averaged.
Calibration = dict[str, list[float]]  # what dev found beside the temperature, with a number for each name
Weights = str | Mapping[str, float] | None


@dataclass(frozen=True)
class Scores:
    """A task's subclass has the mean over the seeds as `<metric>`, their sample standard deviation as `<metric>_sd`,
    and the score of their averaged predictions as `ensemble_<metric>`."""

    DECIMALS: ClassVar[int] = 2
    PERCENT: ClassVar[int] = 1  # what turns a metric into percent
    PARTS: ClassVar[str]  # the field with the scores of each class, tag or column
    PART_TITLES: ClassVar[dict[str, str]]  # by metric

    turns: int
    seeds: int

    @property
    def titles(self) -> dict[str, str]:
        """By metric."""
        raise NotImplementedError

    @property
    def parts(self) -> Mapping[str, Any]:
        return dict(getattr(self, self.PARTS))

    if TYPE_CHECKING:

        def __getattr__(self, metric: str) -> Any: ...


@dataclass(frozen=True)
class Task(ABC):
    """Everything about what is predicted: reading it, the loss, calibration, metrics and the output columns."""

    KIND: ClassVar[str]
    PART: ClassVar[str]  # what each of `names` is
    METRICS: ClassVar[tuple[str, ...]]  # that dev can be judged by; the first is the default
    LOWER_IS_BETTER: ClassVar[tuple[str, ...]] = ()
    UNUSED_SETTINGS: ClassVar[tuple[str, ...]] = ("label_smoothing",)
    SCORES: ClassVar[type[Scores]]
    PART_SCORES: ClassVar[type]

    names: list[str]
    select: str | None = None
    micro_without: tuple[str, ...] = ()
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # of continuous scores

    @property
    def metric(self) -> str:
        return self.select or self.METRICS[0]

    @property
    def sign(self) -> int:
        """Makes the metric one to maximise."""
        return -1 if self.metric in self.LOWER_IS_BETTER else 1

    @property
    def width(self) -> int:
        return len(self.names)

    @classmethod
    def checked(cls, labels: Labels, select: str | None, micro_without: tuple[str, ...]) -> Self:
        if select:
            require_choice(f"metric for {cls.KIND}", select, cls.METRICS)
        for name in micro_without:
            require_choice(f"{cls.PART} in --micro-without", name, labels.names)
        return cls(labels.names, select, micro_without)

    # Reading

    @staticmethod
    @abstractmethod
    def read(columns: Columns, notice: Callable[[str], None]) -> Labels: ...

    @staticmethod
    def has(truth: Truth) -> NDArray[np.bool_]:
        """Which names each turn has. Splits spread them, and a head has an output for those that it trains on."""
        return truth > 0

    @staticmethod
    def tidied(truth: Truth) -> Truth:
        """After a label map."""
        return truth

    @abstractmethod
    def written(self, truth: Truth) -> list[str]:
        """Each turn's label as text."""

    def require_learnable(self, truth: Truth) -> None:  # noqa: B027
        """Of a fold's training turns."""

    def compare_datasets(self, truths: Mapping[str, Truth], notice: Callable[[str], None]) -> None:  # noqa: B027
        """Whether joined datasets mean the same by their labels."""

    # Training. `known` is the places in `names` of a head's outputs, and `train` is its training turns' truth.

    @abstractmethod
    def head_labels(self, truth: Truth, known: Indices, train: Truth) -> NDArray[Any]:
        """What a head is given as `labels`."""

    def weights(self, asked: Weights, train: Truth) -> NDArray[np.float32] | None:
        """Each name's in the loss."""
        if isinstance(asked, str):
            return self.balanced_weights(train).astype(np.float32)
        for name in asked or ():
            require_choice(f"{self.PART} in class_weights", name, self.names)
        return np.array([asked.get(name, 1) for name in self.names], np.float32) if asked else None

    @abstractmethod
    def balanced_weights(self, train: Truth) -> NDArray[np.float64]: ...

    @staticmethod
    @abstractmethod
    def losses(logits: Tensor, labels: Tensor, weights: Tensor | None = None, smoothing: float = 0.0) -> Tensor:
        """`[turns]`"""

    @staticmethod
    @abstractmethod
    def temperature(logits: Tensor, labels: Tensor) -> float:
        """What to divide the logits by, for the least loss."""

    def calibration(self, logits: Tensor, truth: Truth, known: Indices, train: Truth) -> Calibration:
        """From dev's logits, after the temperature."""
        return {}

    @abstractmethod
    def outputs(self, logits: Tensor, known: Indices, calibration: Calibration) -> Outputs: ...

    @abstractmethod
    def merged(self, outputs: Outputs, members: Sequence[Sequence[int]]) -> Outputs:
        """For new names, each of which stands for some places in `names`."""

    # Scoring

    @abstractmethod
    def tallies(self, truth: Truth, outputs: Outputs) -> Tallies:
        """`[turns, facts, names]`"""

    @abstractmethod
    def metrics(self, sums: Tallies) -> Metrics:
        """`[...]`, from tallies that are summed over turns."""

    @staticmethod
    @abstractmethod
    def part_metrics(sums: Tallies) -> Metrics:
        """`[..., names]`, with `turns` among them."""

    def other_metrics(self, truth: Truth, outputs: Outputs) -> dict[str, float]:
        """Those that do not follow from tallies."""
        return {}

    @abstractmethod
    def errors(self, truth: Truth, outputs: Outputs) -> NDArray[np.float32]:
        """How wrong each turn's prediction is: 0 if it is right."""

    def judge(self, truth: Truth, outputs: Outputs) -> float:
        return float(self.metrics(self.tallies(truth, outputs).sum(0))[self.metric])

    def tallies_by(self, group: Indices, truth: Truth, by_seed: Outputs) -> Tallies:
        """`[groups, seeds, facts, names]`, from each turn's group. The groups are numbered from 0 without a gap."""
        order = np.argsort(group, kind="stable")
        starts = np.flatnonzero(np.diff(group[order], prepend=-1))
        return np.stack([np.add.reduceat(self.tallies(truth, seed)[order], starts) for seed in by_seed], axis=1)

    def score(self, truth: Truth, by_seed: Outputs) -> Scores:
        members = [*by_seed, by_seed.mean(0, dtype=float)]
        sums = np.array([self.tallies(truth, outputs).sum(0) for outputs in members])
        others = [self.other_metrics(truth, outputs) for outputs in members]
        values: dict[str, Any] = {"turns": len(truth), "seeds": len(by_seed), "micro_without": list(self.micro_without)}
        for metric, found in (self.metrics(sums) | {m: np.array([o[m] for o in others]) for m in others[0]}).items():
            values |= _spread(metric, found[:-1]) | {f"ensemble_{metric}": float(found[-1])}
            values[f"{metric}_by_seed"] = found[:-1].tolist()
        parts, values[self.SCORES.PARTS] = self.part_metrics(sums[:-1]), {}
        for place, name in enumerate(self.names):
            own = {key: value for m, found in parts.items() for key, value in _spread(m, found[:, place]).items()}
            values[self.SCORES.PARTS][name] = _filled(self.PART_SCORES, own | {"turns": round(own["turns"])})
        scores: Scores = _filled(self.SCORES, values)
        return scores

    # Predictions

    @abstractmethod
    def predicted(self, output: Sequence[float]) -> dict[str, Any]:
        """One turn's, as fields of `PredictedTurn`."""

    @abstractmethod
    def columns(self) -> dict[str, Callable[[PredictedTurn], object]]:
        """Those that hold the prediction in a table."""

    def influence(self, whole: NDArray[np.float64], without: NDArray[np.float64]) -> float:
        """From one turn's outputs with and without a modality: how far the highest probability falls."""
        best = whole[: len(self.names)].argmax()
        return float(whole[best] - without[best])


def _spread(metric: str, by_seed: NDArray[np.float64]) -> dict[str, float]:
    return {metric: float(by_seed.mean()), f"{metric}_sd": float(by_seed.std(ddof=1)) if len(by_seed) > 1 else 0.0}


def _filled(kind: type, values: Mapping[str, Any]) -> Any:
    return kind(**{field.name: values[field.name] for field in dataclasses.fields(kind)})
