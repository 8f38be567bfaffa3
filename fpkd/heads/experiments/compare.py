"""`fpkd compare`: differences between runs, with intervals from a paired bootstrap over dialogues."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fpkd.core.errors import FpkdError, require_choice
from fpkd.core.log import counted
from fpkd.heads.run import StoredPredictions
from fpkd.heads.scoring.metrics import PERCENTILES, Scores, f1_of, resampled, score, tallies_by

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
    stored = [StoredPredictions.load(folder) for folder in folders]
    split = split or ("test" if any(turn.split == "test" for turn in stored[0].turns) else "dev")
    require_choice("split", split, ("dev", "test"))
    scored = [run.only(split) for run in stored]
    for folder, other in zip(folders, scored, strict=True):
        if not other.turns:
            raise FpkdError(f"{folder} has no predictions for {split}. With folds, a run keeps those for test alone.")
        _require_same_turns(folders[0], scored[0], folder, other)

    names, dialogue = np.unique([turn.dialogue for turn in scored[0].turns], return_inverse=True)
    truths = [np.array([run.classes.index(str(turn.label)) for turn in run.turns]) for run in scored]
    by_dialogue = (tallies_by(dialogue, truth, run.by_seed) for run, truth in zip(scored, truths, strict=True))
    drawn = [f1_of(resampled(sums, RESAMPLES))[1].mean(1) for sums in by_dialogue]
    scores = [score(truth, run.by_seed, run.classes) for run, truth in zip(scored, truths, strict=True)]

    def difference(place: int) -> Difference:
        low, high = np.percentile(drawn[place] - drawn[0], PERCENTILES)
        return Difference(scores[place].weighted_f1 - scores[0].weighted_f1, float(low), float(high))

    compared = [
        ComparedRun(folder, len(scored[place].by_seed), scores[place], difference(place) if place else None)
        for place, folder in enumerate(folders)
    ]
    return Comparison(split, len(dialogue), len(names), compared)


def _require_same_turns(first_name: Path, first: StoredPredictions, name: Path, other: StoredPredictions) -> None:
    if other.turns != first.turns:
        shared = len(set(first.turns) & set(other.turns))
        raise FpkdError(
            f"{first_name} and {name} were scored on different turns: {len(first.turns):,} and {len(other.turns):,}, "
            f"with {counted(shared, 'turn')} of the same id, dialogue and label.\n"
            "Fit both with the same dataset, protocol, label map and split."
        )
