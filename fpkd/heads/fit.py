"""`fpkd fit`: train a head for each fold and seed from the cache, score them, and keep it all in a run folder."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fpkd.cache.folder import DEFAULT_CACHE
from fpkd.cache.joined import Datasets
from fpkd.core.devices import needing_memory
from fpkd.core.log import Log
from fpkd.core.modalities import Modality
from fpkd.core.turns import Indices
from fpkd.heads.data.batches import Dialogues
from fpkd.heads.data.dataset import FitData, open_data
from fpkd.heads.data.labels import LABEL, Truth
from fpkd.heads.run import Role, Run, new_folder, write_predictions
from fpkd.heads.scoring.published import PaperFigure, paper_figure
from fpkd.heads.settings import FitSettings, gather_settings
from fpkd.heads.tasks.task import Outputs, Scores, Task
from fpkd.heads.training.loop import dev_outputs, retrains, train_heads
from fpkd.heads.training.optimiser import schedule


@dataclass(frozen=True)
class DatasetScores:
    dev: Scores | None
    test: Scores | None


@dataclass(frozen=True)
class FitResult:
    run: Path
    dataset: str
    encoders: str
    head: str
    target: list[str]
    task: str
    metric: str  # that dev was judged by
    modalities: dict[Modality, int]  # with the number of turns that have each
    seeds: int
    split: str  # how the turns were divided
    speakers: int
    shared_speakers: (
        int | None
    )  # on both sides of that split; None if none is known to be, but some turns have no speaker
    nameless: int  # labelled turns whose speaker is not known
    copies: dict[str, int]  # by split, turns that were not scored as they are copies of training turns
    class_counts: dict[str, int]  # of all the labelled turns, by class, tag or score
    left_out: dict[str, int]  # by the label map
    causal: bool  # whether every head passed the check
    dev: Scores
    test: Scores | None  # None for data whose splits have no test
    datasets: dict[str, DatasetScores]  # where several were joined
    students: dict[str, Scores]  # of each student's own classifier, on the test turns that have its modality
    paper: PaperFigure | None
    notices: list[str]
    seconds: float


def fit(
    dataset: Datasets | None = None,
    *,
    encoders: str | Path | None = None,
    cache: str | Path = DEFAULT_CACHE,
    config: str | Path | None = None,
    out: str | Path | None = None,
    device: str = "auto",
    quiet: bool = False,
    **overrides: Any,
) -> FitResult:
    """Trains on the only extraction that matches each dataset. `overrides` are settings, and win over `config`."""
    settings, log = gather_settings(config, overrides), Log(quiet=quiet)
    return fit_data(open_data(cache, dataset, encoders, settings, device, log), settings, out, log)


@needing_memory("training")
def fit_data(data: FitData, settings: FitSettings, out: str | Path | None, log: Log, title: str = "fit") -> FitResult:
    began = time.monotonic()
    splits, task, truth = data.splits, data.task, data.truth
    present = {modality: data.extraction.present(modality) for modality in data.modalities}
    with (
        new_folder(out, f"{data.index.dataset}-{settings.head}") as folder,
        log.progress(title, _all_epochs(data, settings), "epoch") as bar,
    ):
        run = Run(folder, data.record(settings), str(data.device))
        on_dev = [_train_fold(run, data, number, bar.update) for number in range(1, len(splits.folds) + 1)]
        targets = _to_predict(data)
        predicted = run.predict(data.turns, data.extraction, targets)
        _, dev, test = map(np.concatenate, zip(*splits.folds, strict=True))
        of_dev, of_test = np.concatenate(on_dev, axis=1), predicted.by_seed[:, test]
        tested = {modality: test[present[modality][test]] for modality in predicted.students}

        result = FitResult(
            run=folder,
            dataset=data.index.dataset,
            encoders=data.index.encoders,
            head=settings.head,
            target=list(settings.target or [LABEL]),
            task=task.KIND,
            metric=task.metric,
            modalities={modality: int(has.sum()) for modality, has in present.items()},
            seeds=settings.seeds,
            split=splits.rule + (", and taken back for the final heads" if retrains(data, settings) else ""),
            speakers=splits.speakers,
            shared_speakers=splits.shared_speakers or (None if splits.nameless else 0),
            nameless=splits.nameless,
            copies=splits.copies,
            class_counts=dict(zip(task.names, task.has(truth).sum(0).tolist(), strict=True)),
            left_out=data.left_out,
            causal=run.record.causal,
            dev=task.score(truth[dev], of_dev),
            test=task.score(truth[test], of_test) if len(test) else None,
            datasets={
                name: DatasetScores(
                    score_within(task, truth, part.turns, dev, of_dev),
                    score_within(task, truth, part.turns, test, of_test),
                )
                for name, part in data.extraction.parts.items()
                if run.record.datasets
            },
            students={
                m: task.score(truth[own], predicted.students[m][:, own]) for m, own in tested.items() if len(own)
            },
            paper=paper_figure(data.index, splits, run.settings),
            notices=log.notices,
            seconds=round(time.monotonic() - began, 2),
        )
        roles = {turn: Role("test", fold) for fold, turns in targets.items() for turn in turns.tolist()}
        if len(splits.folds) == 1:
            predicted.by_seed[:, splits.folds[0].dev] = on_dev[0]
            roles |= dict.fromkeys(splits.folds[0].dev.tolist(), Role("dev", 1))
        write_predictions(folder, task, data.turns, truth, roles, predicted.by_seed, present)
        run.save(result)
    return result


def score_within(task: Task, truth: Truth, dataset: Indices, turns: Indices, by_seed: Outputs) -> Scores | None:
    """Of those `turns` that are in the dataset. `by_seed` has a row for each of `turns`."""
    own = np.isin(turns, dataset)
    return task.score(truth[turns[own]], by_seed[:, own]) if own.any() else None


def _all_epochs(data: FitData, settings: FitSettings) -> int:
    folds, dialogues = data.splits.folds, Dialogues(data.turns, {}, settings, data.device)
    sets = [fold.train for fold in folds] + [np.union1d(f.train, f.dev) for f in folds if retrains(data, settings)]
    return settings.seeds * sum(schedule(dialogues.passages(turns), turns, settings)[1] for turns in sets)


def _train_fold(run: Run, data: FitData, number: int, after_epoch: Callable[[], object]) -> Outputs:
    """Adds the fold's heads to the run, and returns the outputs for its dev turns."""
    tuned, final = train_heads(data, run.settings, number, after_epoch)
    for head in final:
        run.add(head)
    return dev_outputs(run, data, tuned)


def _to_predict(data: FitData) -> dict[int, Indices]:
    """By fold: its test turns, and the unlabelled turns of every dialogue that is not another fold's to test."""
    turns, folds = data.turns, data.splits.folds
    tested_in = {turns[place].dialogue: number for number, fold in enumerate(folds, 1) for place in fold.test}
    unlabelled = np.flatnonzero([turn.label is None for turn in turns])
    return {
        number: np.array(
            [*fold.test, *(p for p in unlabelled if tested_in.get(turns[p].dialogue, number) == number)], np.intp
        )
        for number, fold in enumerate(folds, 1)
    }
