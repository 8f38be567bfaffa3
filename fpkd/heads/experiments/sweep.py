"""`fpkd sweep`: search the settings with Optuna, on dev alone."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from fpkd.cache.folder import DEFAULT_CACHE
from fpkd.cache.index import plain_name
from fpkd.cache.joined import Datasets
from fpkd.core.errors import FpkdError, require_choice
from fpkd.core.files import digest
from fpkd.core.log import Log, counted
from fpkd.heads.data.dataset import FitData, open_data
from fpkd.heads.models import head_class, unused_settings
from fpkd.heads.record import Record
from fpkd.heads.run import RUNS, Run
from fpkd.heads.settings import FitSettings, gather_settings, own_settings, write_settings
from fpkd.heads.training.loop import DivergedError, dev_outputs, train_heads

JOURNAL = "study.jsonl"
DIVERGED = -1e30  # as a trial's value
LOG_RATIO = 20  # a wider range is searched in its logarithm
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
    dev_score: float | None  # None if training diverged
    settings: dict[str, Any]


@dataclass(frozen=True)
class SweepResult:
    config: Path  # the best trial's settings, for `fit`
    dataset: str
    datasets: list[str]  # those that it joins
    encoders: str
    cache: Path
    metric: str
    resumed: int  # trials that were already done
    trials: list[SweepTrial]  # the best first


def sweep(
    dataset: Datasets | None = None,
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
    settings, log = gather_settings(config, overrides), Log(quiet=quiet)
    data = open_data(cache, dataset, encoders, settings, device, log).keeping()
    space = _space(data, settings)
    if len(data.splits.folds) > 1:
        log.notice("One fold's dev turns are another's test turns, so later fold scores are development figures.")

    record = data.record(settings)
    name = _study_name(data, record, settings)
    folder = Path(out).expanduser() if out else RUNS / plain_name(f"{data.index.dataset}-sweep-{name[:8]}")
    with _study(folder, name) as study:
        if resumed := len(_done(study)):
            log.notice(f"Resuming {folder} after {counted(resumed, 'trial')}.")
        else:
            study.enqueue_trial({setting: getattr(record.settings, setting) for setting in space})
        with log.progress("sweep", max(0, trials - resumed), "trial") as bar:
            for number in range(resumed, trials):
                study.sampler = optuna.samplers.TPESampler(seed=number)  # so that a resumed sweep goes the same way
                trial = study.ask(space)
                tried = record.model_copy(update={"settings": record.settings.changed(trial.params)})
                study.tell(trial, _dev_score(Run(folder, tried, str(data.device)), data))
                bar.update()
        done = sorted(enumerate(_done(study), 1), key=lambda pair: -pair[1].values[0])

    found = [SweepTrial(n, data.task.sign * t.values[0] if t.values[0] > DIVERGED else None, t.params) for n, t in done]
    best, index = folder / "best.toml", data.index
    write_settings(best, settings.changed({"task": data.task.KIND, **found[0].settings}))
    datasets = list(data.extraction.parts)
    return SweepResult(best, index.dataset, datasets, index.encoders, Path(cache), data.task.metric, resumed, found)


def _space(data: FitData, settings: FitSettings) -> dict[str, BaseDistribution]:
    idle = {*settings.model_fields_set, *settings.head_settings, *unused_settings(settings.head)}
    idle.update(data.task.UNUSED_SETTINGS)
    if len(data.modalities) == 1:
        idle |= {"beta", "modality_dropout"}
    if settings.teacher not in data.modalities:
        idle.add("beta")
    if 64 % settings.attention_heads:
        idle.add("width")
    offered = SPACE | _own_space(settings.head)
    if not (space := {name: values for name, values in offered.items() if name not in idle}):
        raise FpkdError(f"Nothing is left to search: take some of {', '.join(offered)} out of the settings.")
    return space


def _own_space(head: str) -> dict[str, BaseDistribution]:
    """From the head's `search_space`: a list of values, or the two ends of a range."""
    defaults, space = own_settings(head), dict[str, BaseDistribution]()
    for name, values in getattr(head_class(head), "search_space", {}).items():
        require_choice(f"setting in the search_space of {head}:", name, defaults)
        default = defaults[name]
        if isinstance(values, list):
            space[name] = CategoricalDistribution(list(dict.fromkeys([*values, default])))
        elif isinstance(values, tuple) and len(values) == 2 and type(default) in (int, float):
            low, high = min(*values, default), max(*values, default)
            kind = IntDistribution if isinstance(default, int) else FloatDistribution
            space[name] = kind(low, high, log=0 < LOG_RATIO * low < high)
        else:
            raise FpkdError(
                f"In the search_space of {head}, {name} needs a list of values, or (low, high) if a number."
            )
    return space


def _study_name(data: FitData, record: Record, settings: FitSettings) -> str:
    """Stands for all that a trial's score depends on, so trials of different questions are never mixed."""
    features = [(m, facts.fingerprint, facts.keys) for m, facts in record.features.items()]
    learned = np.concatenate([side for fold in data.splits.folds for side in (fold.train, fold.dev)])
    turns = [(turn.dialogue, turn.speaker) for turn in data.turns]
    labels = [data.turns[place].label for place in learned]
    held = [sorted(settings.model_fields_set & SPACE.keys()), str(_own_space(settings.head)), data.task.KIND]
    return digest([features, turns, list(map(asdict, record.folds)), labels, settings.model_dump(), held])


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


def _dev_score(run: Run, data: FitData) -> float:
    """Higher is better."""
    try:
        by_fold = [
            dev_outputs(run, data, train_heads(data, run.settings, fold, tuned_only=True)[0])
            for fold in range(1, len(data.splits.folds) + 1)
        ]
    except DivergedError:
        return DIVERGED
    dev = np.concatenate([fold.dev for fold in data.splits.folds])
    scores = data.task.score(data.truth[dev], np.concatenate(by_fold, axis=1))
    return float(data.task.sign * getattr(scores, data.task.metric))
