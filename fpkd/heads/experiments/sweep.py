"""`fpkd sweep`: search the settings with Optuna, on dev alone."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from fpkd.cache.features import digest
from fpkd.cache.folder import DEFAULT_CACHE
from fpkd.cache.index import plain_name
from fpkd.errors import FpkdError
from fpkd.heads.models import WITH_STUDENTS
from fpkd.heads.problem import Lesson, Problem, open_problem
from fpkd.heads.runs import RUNS
from fpkd.heads.settings import FitSettings, gather_settings, write_settings
from fpkd.heads.training import DivergedError
from fpkd.heads.trials import dev_scores, trials
from fpkd.reporter import Reporter, counted

JOURNAL = "study.jsonl"
SPACE: dict[str, BaseDistribution] = {
    "learning_rate": FloatDistribution(5e-5, 3e-3, log=True),
    "weight_decay": FloatDistribution(1e-3, 10, log=True),
    "input_dropout": FloatDistribution(0, 0.7),
    "dropout": FloatDistribution(0, 0.7),
    "label_smoothing": FloatDistribution(0, 0.2),
    "width": CategoricalDistribution([64, 128, 256, 512]),
    "beta": FloatDistribution(0.01, 30, log=True),
    "modality_dropout": FloatDistribution(0, 0.5),
}


@dataclass(frozen=True)
class SweepTrial:
    number: int  # from 1, which has the defaults
    dev_weighted_f1: float
    settings: dict[str, Any]


@dataclass(frozen=True)
class SweepResult:
    config: Path  # the best trial's settings, for `fit`
    dataset: str
    encoders: str
    cache: Path
    resumed: int  # trials that were already done
    trials: list[SweepTrial]  # the best first


def sweep(
    dataset: str | Path | None = None,
    *,
    trials: int = 30,
    encoders: str | Path | None = None,
    cache: str | Path = DEFAULT_CACHE,
    config: str | Path | None = None,
    out: str | Path | None = None,
    device: str = "auto",
    quiet: bool = False,
    **overrides: Any,
) -> SweepResult:
    """Goes on until the study has `trials`. Settings in `config` and `overrides` are held, and the rest searched."""
    if trials < 1:
        raise FpkdError(f"--trials must be 1 or more, not {trials}.")
    settings, reporter = gather_settings(config, overrides), Reporter(quiet=quiet)
    problem = open_problem(cache, dataset, encoders, settings, device, reporter)
    space = _space(problem, settings)
    if len(problem.division.folds) > 1:
        reporter.notice("One fold's dev turns are another's test turns, so later fold scores are development figures.")

    @functools.lru_cache(1 if len(problem.division.folds) == 1 else 0)  # two would hold the features twice
    def lesson(fold: int) -> Lesson:
        return problem.lesson(problem.division.folds[fold].train, settings)

    name = _study_name(problem, settings)
    folder = Path(out).expanduser() if out else RUNS / plain_name(f"{problem.index.dataset}-sweep-{name[:8]}")
    with _study(folder, name) as study:
        if resumed := len(_done(study)):
            reporter.notice(f"Resuming {folder} after {counted(resumed, 'trial')}.")
        else:
            study.enqueue_trial({setting: getattr(settings, setting) for setting in space})
        with reporter.progress("sweep", max(0, trials - resumed), "trial") as bar:
            for number in range(resumed, trials):
                study.sampler = optuna.samplers.TPESampler(seed=number)  # so that a resumed sweep goes the same way
                trial = study.ask(space)
                study.tell(trial, _dev_score(problem, lesson, settings.model_copy(update=trial.params)))
                bar.update()
        found = [SweepTrial(number, t.value or 0, t.params) for number, t in enumerate(_done(study), 1)]

    found.sort(key=lambda trial: -trial.dev_weighted_f1)
    write_settings(folder / "best.toml", settings.model_copy(update=found[0].settings))
    return SweepResult(folder / "best.toml", problem.index.dataset, problem.index.encoders, Path(cache), resumed, found)


def _space(problem: Problem, settings: FitSettings) -> dict[str, BaseDistribution]:
    idle = set(settings.model_fields_set)
    if settings.head not in WITH_STUDENTS or "text" not in problem.features or len(problem.features) == 1:
        idle.add("beta")
    if settings.head != "fpkd" or len(problem.features) == 1:
        idle.add("modality_dropout")
    if settings.head == "linear":
        idle |= {"width", "dropout"}
    if 64 % settings.attention_heads:
        idle.add("width")
    if not (space := {name: values for name, values in SPACE.items() if name not in idle}):
        raise FpkdError(f"Nothing is left to search: take some of {', '.join(SPACE)} out of the settings.")
    return space


def _study_name(problem: Problem, settings: FitSettings) -> str:
    """Stands for all that a trial's score depends on, so trials of different questions are never mixed."""
    features = [(facts["fingerprint"], facts["keys"]) for facts in problem.provenance["features"].values()]
    learned = np.concatenate([side for fold in problem.division.folds for side in (fold.train, fold.dev)])
    turns = [(turn.dialogue, turn.speaker) for turn in problem.turns]
    labels = [problem.turns[place].label for place in learned]
    held = sorted(settings.model_fields_set & SPACE.keys())
    return digest([features, turns, problem.provenance["folds"], labels, settings.model_dump(), held])


@contextlib.contextmanager
def _study(folder: Path, name: str) -> Iterator[optuna.Study]:
    if folder.is_dir() and any(folder.iterdir()) and not (folder / JOURNAL).exists():
        raise FpkdError(f"{folder} already holds something else. Give --out a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        storage = JournalStorage(JournalFileBackend(str(folder / JOURNAL)))
        if set(optuna.get_all_study_names(storage)) - {name}:
            raise FpkdError(f"The sweep in {folder} has other features, labels or settings. Give --out a new folder.")
        yield optuna.create_study(storage=storage, study_name=name, direction="maximize", load_if_exists=True)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _done(study: optuna.Study) -> list[FrozenTrial]:
    return study.get_trials(states=[TrialState.COMPLETE])


def _dev_score(problem: Problem, lesson: Callable[[int], Lesson], settings: FitSettings) -> float:
    try:
        by_fold = [
            [trial.dev for trial in trials(problem, lesson(number), fold.dev, settings).values()]
            for number, fold in enumerate(problem.division.folds)
        ]
    except DivergedError:
        return 0.0
    return dev_scores(problem, by_fold).weighted_f1
