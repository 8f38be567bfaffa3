"""`fpkd fit`: train a head for each fold and seed from the cache, score them, and keep it all in a run folder."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpkd.cache.folder import DEFAULT_CACHE
from fpkd.core.devices import needing_memory
from fpkd.core.log import Log
from fpkd.core.modalities import Modality
from fpkd.core.turns import Indices
from fpkd.heads.data.batches import Dialogues
from fpkd.heads.data.dataset import FitData, open_data
from fpkd.heads.run import Role, Run, new_folder, write_predictions
from fpkd.heads.scoring.metrics import Scores, score
from fpkd.heads.scoring.published import PaperFigure, paper_figure
from fpkd.heads.settings import FitSettings, gather_settings
from fpkd.heads.training.loop import Trainer, dev_probabilities, dev_scores, retrains
from fpkd.heads.training.optimiser import schedule


@dataclass(frozen=True)
class FitResult:
    run: Path
    dataset: str
    encoders: str
    head: str
    modalities: dict[Modality, int]  # with the number of turns that have each
    seeds: int
    split: str  # how the turns were divided
    speakers: int
    shared_speakers: (
        int | None
    )  # on both sides of that split; None if none is known to be, but some turns have no speaker
    nameless: int  # labelled turns whose speaker is not known
    copies: dict[str, int]  # by split, turns that were not scored as they are copies of training turns
    class_counts: dict[str, int]  # of all the labelled turns
    left_out: dict[str, int]  # by the label map
    causal: bool  # whether every head passed the check
    dev: Scores
    test: Scores | None  # None for data whose splits have no test
    students: dict[str, Scores]  # of each student's own classifier, on the test turns that have its modality
    paper: PaperFigure | None
    notices: list[str]
    seconds: float


def fit(
    dataset: str | Path | None = None,
    *,
    encoders: str | Path | None = None,
    cache: str | Path = DEFAULT_CACHE,
    config: str | Path | None = None,
    out: str | Path | None = None,
    device: str = "auto",
    quiet: bool = False,
    **overrides: Any,
) -> FitResult:
    """Trains on the only extraction that matches. `overrides` are fields of `FitSettings`, and win over `config`."""
    settings, log = gather_settings(config, overrides), Log(quiet=quiet)
    return fit_data(open_data(cache, dataset, encoders, settings, device, log), settings, out, log)


@needing_memory("training")
def fit_data(data: FitData, settings: FitSettings, out: str | Path | None, log: Log, title: str = "fit") -> FitResult:
    began = time.monotonic()
    splits, labels, classes = data.splits, data.labels, data.classes
    present = {modality: data.extraction.present(modality) for modality in data.modalities}
    with (
        new_folder(out, f"{data.index.dataset}-{settings.head}") as folder,
        log.progress(title, _all_epochs(data, settings), "epoch") as bar,
    ):
        run = Run(folder, data.record(settings), str(data.device))
        on_dev = [_train_fold(run, data, number, bar.update) for number in range(1, len(splits.folds) + 1)]
        targets = _to_predict(data)
        predicted, test = (
            run.predict(data.turns, data.extraction, targets),
            np.concatenate([f.test for f in splits.folds]),
        )
        tested = {modality: test[present[modality][test]] for modality in predicted.students}
        result = FitResult(
            run=folder,
            dataset=data.index.dataset,
            encoders=data.index.encoders,
            head=settings.head,
            modalities={modality: int(has.sum()) for modality, has in present.items()},
            seeds=settings.seeds,
            split=splits.rule + (", and taken back for the final heads" if retrains(data, settings) else ""),
            speakers=splits.speakers,
            shared_speakers=splits.shared_speakers or (None if splits.nameless else 0),
            nameless=splits.nameless,
            copies=splits.copies,
            class_counts={name: int(np.sum(labels == label)) for label, name in enumerate(classes)},
            left_out=data.left_out,
            causal=run.record.causal,
            dev=dev_scores(data, on_dev),
            test=score(labels[test], predicted.by_seed[:, test], classes) if len(test) else None,
            students={
                m: score(labels[own], predicted.students[m][:, own], classes) for m, own in tested.items() if len(own)
            },
            paper=paper_figure(data.index, splits, run.settings),
            notices=log.notices,
            seconds=round(time.monotonic() - began, 2),
        )
        roles = {turn: Role("test", fold) for fold, turns in targets.items() for turn in turns.tolist()}
        if len(splits.folds) == 1:
            predicted.by_seed[:, splits.folds[0].dev] = on_dev[0]
            roles |= dict.fromkeys(splits.folds[0].dev.tolist(), Role("dev", 1))
        write_predictions(folder, data.turns, roles, predicted.by_seed, classes, present)
        run.save(result)
    return result


def _all_epochs(data: FitData, settings: FitSettings) -> int:
    folds, dialogues = data.splits.folds, Dialogues(data.turns, {}, settings, data.device)
    sets = [fold.train for fold in folds] + [np.union1d(f.train, f.dev) for f in folds if retrains(data, settings)]
    return settings.seeds * sum(schedule(dialogues.passages(turns), turns, settings)[1] for turns in sets)


def _train_fold(run: Run, data: FitData, number: int, after_epoch: Callable[[], object]) -> NDArray[np.float32]:
    """Adds the fold's heads to the run, and returns the probabilities for its dev turns."""
    train, dev, _ = data.splits.folds[number - 1]

    def trainer_on(turns: Indices) -> Trainer:
        return Trainer(data, data.training_set(turns, dev, run.settings), run.settings, number, after_epoch)

    trainer = trainer_on(train)
    heads = trainer.tuned_heads()
    on_dev = dev_probabilities(run, data, heads)
    if retrains(data, run.settings):
        del trainer  # or the features would be in memory twice
        trainer = trainer_on(np.union1d(train, dev))
        heads = trainer.retrained_heads(heads)
    for head in heads:
        head.record.causal = trainer.is_causal(head)
        run.add(head)
    return on_dev


def _to_predict(data: FitData) -> dict[int, Indices]:
    """By fold: its test turns, and the unlabelled turns of every dialogue that is not another fold's to test."""
    turns, folds = data.turns, data.splits.folds
    tested_in = {turns[place].dialogue: number for number, fold in enumerate(folds, 1) for place in fold.test}
    unlabelled = np.flatnonzero(data.labels < 0)
    return {
        number: np.array(
            [*fold.test, *(p for p in unlabelled if tested_in.get(turns[p].dialogue, number) == number)], np.intp
        )
        for number, fold in enumerate(folds, 1)
    }
