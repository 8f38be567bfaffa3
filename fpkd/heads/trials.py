"""Training a head for each fold and seed, as far as dev takes part."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpkd.heads.memory import reusing_memory
from fpkd.heads.metrics import Scores, score
from fpkd.heads.problem import Lesson, Problem
from fpkd.heads.settings import FitSettings
from fpkd.heads.splits import Places
from fpkd.heads.threads import Result, side_by_side
from fpkd.heads.training import FUSED, Trained, can_train_together, train


class Trial(NamedTuple):
    trained: Trained
    dev: NDArray[np.float32]  # its probabilities for the fold's dev turns


def takes_dev_back(problem: Problem, settings: FitSettings) -> bool:
    """A carved dev split is only borrowed. Its few speakers would choose an epoch at random, and train misses them."""
    return settings.retrain and problem.division.is_dev_carved


def for_each_seed(problem: Problem, settings: FitSettings, work: Callable[[int], Result]) -> dict[int, Result]:
    seeds = range(settings.first_seed, settings.first_seed + settings.seeds)
    with reusing_memory():
        results = side_by_side(work, seeds) if can_train_together(problem, settings) else map(work, seeds)
        return dict(zip(seeds, results, strict=True))


def trials(
    problem: Problem,
    lesson: Lesson,
    dev: Places,
    settings: FitSettings,
    after_epoch: Callable[[], object] = lambda: None,
) -> dict[int, Trial]:
    """By seed. No test turn's label is read, and none is predicted."""
    keep_best = not takes_dev_back(problem, settings)

    def trial(seed: int) -> Trial:
        trained = train(problem, lesson, settings, seed, dev=dev, keep_best=keep_best, after_epoch=after_epoch)
        return Trial(trained, trained.predict(lesson.dialogues, dev, problem.classes)[FUSED])

    return for_each_seed(problem, settings, trial)


def dev_scores(problem: Problem, by_fold: list[list[NDArray[np.float32]]]) -> Scores:
    """Pools the folds, given each one's `Trial.dev` by seed."""
    dev = np.concatenate([fold.dev for fold in problem.division.folds])
    return score(problem.labels[dev], np.concatenate(by_fold, axis=1), problem.classes)
