"""`fpkd compare`: differences between runs, with intervals from a paired bootstrap over dialogues."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fpkd.errors import FpkdError, require_choice
from fpkd.heads.bootstrap import INTERVAL, resampled, tallies_by
from fpkd.heads.metrics import Scores, f1_of, score
from fpkd.heads.predictions import Scored, read_scored
from fpkd.reporter import counted

RESAMPLES = 5000


@dataclass(frozen=True)
class Difference:
    """In weighted F1, with its 95% interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class ComparedRun:
    run: Path
    seeds: int
    scores: Scores
    difference: Difference | None  # from the first run


@dataclass(frozen=True)
class Comparison:
    split: str
    turns: int
    dialogues: int
    runs: list[ComparedRun]


def compare(*runs: str | Path, split: str | None = None) -> Comparison:
    """Each run against the first, on `split`: "test", or "dev" where the runs have no test."""
    if len(runs) < 2:
        raise FpkdError("Give at least two runs to compare.")
    folders = [Path(run).expanduser() for run in runs]
    split = split or ("test" if read_scored(folders[0], "test").turns else "dev")
    require_choice("split", split, ("dev", "test"))
    scored = [read_scored(folder, split) for folder in folders]
    for folder, other in zip(folders, scored, strict=True):
        if not other.turns:
            raise FpkdError(f"{folder} has no predictions for {split}. With folds, a run keeps those for test alone.")
        _require_same_turns(folders[0], scored[0], folder, other)

    names, dialogue = np.unique([dialogue for _, dialogue, _ in scored[0].turns], return_inverse=True)
    truths = [np.array([run.classes.index(label) for _, _, label in run.turns]) for run in scored]
    by_dialogue = (tallies_by(dialogue, truth, run.probabilities) for run, truth in zip(scored, truths, strict=True))
    drawn = [f1_of(resampled(sums, RESAMPLES))[1].mean(1) for sums in by_dialogue]
    scores = [score(truth, run.probabilities, run.classes) for run, truth in zip(scored, truths, strict=True)]

    def difference(place: int) -> Difference:
        low, high = np.percentile(drawn[place] - drawn[0], INTERVAL)
        return Difference(scores[place].weighted_f1 - scores[0].weighted_f1, float(low), float(high))

    compared = [
        ComparedRun(folder, len(scored[place].probabilities), scores[place], difference(place) if place else None)
        for place, folder in enumerate(folders)
    ]
    return Comparison(split, len(dialogue), len(names), compared)


def _require_same_turns(first_name: Path, first: Scored, name: Path, other: Scored) -> None:
    if other.turns != first.turns:
        shared = len(set(first.turns) & set(other.turns))
        raise FpkdError(
            f"{first_name} and {name} were scored on different turns: {len(first.turns):,} and {len(other.turns):,}, "
            f"with {counted(shared, 'turn')} of the same id, dialogue and label.\n"
            "Fit both with the same dataset, protocol, label map and split."
        )
