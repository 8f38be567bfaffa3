"""`fpkd compare`: differences between runs, with intervals from a paired bootstrap over dialogues."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fpkd.core.errors import FpkdError, require_choice
from fpkd.core.log import counted
from fpkd.heads.run import StoredPredictions
from fpkd.heads.scoring.metrics import FEWEST_DIALOGUES, PERCENTILES, resampled
from fpkd.heads.settings import gather_settings
from fpkd.heads.tasks.task import Scores

RESAMPLES = 5000


@dataclass(frozen=True)
class Difference:
    """With its 95% interval."""

    mean: float
    low: float | None  # None where there are too few dialogues
    high: float | None


@dataclass(frozen=True)
class ComparedRun:
    run: Path
    seeds: int
    scores: Scores
    difference: Difference | None  # from the first run


@dataclass(frozen=True)
class Comparison:
    split: str
    metric: str  # of the differences
    turns: int
    dialogues: int
    runs: list[ComparedRun]


def compare(*runs: str | Path, split: str | None = None, metric: str | None = None) -> Comparison:
    """Each run against the first, on `split`: "test", or "dev" where the runs have no test. The `metric` is by default
    the one that the first run's dev was judged by."""
    if len(runs) < 2:
        raise FpkdError("Give at least two runs to compare.")
    folders = [Path(run).expanduser() for run in runs]
    stored = [StoredPredictions.load(folder) for folder in folders]
    split = split or ("test" if any(turn.split == "test" for turn in stored[0].turns) else "dev")
    require_choice("split", split, ("dev", "test"))
    scored = [run.only(split) for run in stored]
    for folder, other in zip(folders, scored, strict=True):
        if not other.turns:
            raise FpkdError(f"{folder} has no predictions for {split}. With folds, a run keeps those for test alone.")
        _require_same_turns(folders[0], scored[0], folder, other)

    names, dialogue = np.unique([turn.dialogue for turn in scored[0].turns], return_inverse=True)
    first = scored[0].task
    metric = gather_settings(None, {"select": metric}).select or first.metric
    require_choice(f"metric for {first.KIND}", metric, first.METRICS)
    drawn, scores = [], []
    for run in scored:
        task = replace(run.task, micro_without=first.micro_without)
        drawn.append(
            task.metrics(resampled(task.tallies_by(dialogue, run.truth, run.by_seed), RESAMPLES))[metric].mean(1)
        )
        scores.append(task.score(run.truth, run.by_seed))

    def difference(place: int) -> Difference:
        low, high = (
            np.percentile(drawn[place] - drawn[0], PERCENTILES).tolist()
            if len(names) >= FEWEST_DIALOGUES
            else (None, None)
        )
        return Difference(getattr(scores[place], metric) - getattr(scores[0], metric), low, high)

    compared = [
        ComparedRun(folder, len(scored[place].by_seed), scores[place], difference(place) if place else None)
        for place, folder in enumerate(folders)
    ]
    return Comparison(split, metric, len(dialogue), len(names), compared)


def _require_same_turns(first_name: Path, first: StoredPredictions, name: Path, other: StoredPredictions) -> None:
    if other.task.KIND != first.task.KIND:
        raise FpkdError(f"{first_name} predicts {first.task.KIND} and {name} {other.task.KIND}, so no score is shared.")
    if other.turns != first.turns:
        shared = len(set(first.turns) & set(other.turns))
        raise FpkdError(
            f"{first_name} and {name} were scored on different turns: {len(first.turns):,} and {len(other.turns):,}, "
            f"with {counted(shared, 'turn')} of the same id, dialogue and label.\n"
            "Fit both with the same dataset, protocol, target, label map and split."
        )
