"""Training a head for each fold and seed, as far as dev takes part."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpkd.heads.metrics import Scores, score
from fpkd.heads.problem import Lesson, Problem
from fpkd.heads.settings import FitSettings
from fpkd.heads.splits import Places
from fpkd.heads.training import FUSED, Trained, train


class Trial(NamedTuple):
    seed: int
    trained: Trained
    dev: NDArray[np.float32]  # its probabilities for the fold's dev turns


def takes_dev_back(problem: Problem, settings: FitSettings) -> bool:
    """A carved dev split is only borrowed. Its few speakers would choose an epoch at random, and train misses them."""
    return settings.retrain and problem.division.is_dev_carved


def trials(problem: Problem, lesson: Lesson, dev: Places, settings: FitSettings) -> Iterator[Trial]:
    """One a seed. No test turn's label is read, and none is predicted."""
    dialogues = problem.dialogues(lesson, settings)
    for seed in range(settings.first_seed, settings.first_seed + settings.seeds):
        trained = train(problem, lesson, settings, seed, dev=dev, keep_best=not takes_dev_back(problem, settings))
        yield Trial(seed, trained, trained.predict(dialogues, dev, problem.classes)[FUSED])


def dev_scores(problem: Problem, by_fold: list[list[NDArray[np.float32]]]) -> Scores:
    """Pools the folds, given each one's `Trial.dev` by seed."""
    dev = np.concatenate([fold.dev for fold in problem.division.folds])
    return score(problem.labels[dev], np.concatenate(by_fold, axis=1), problem.classes)
