"""`fpkd fit`: train a head for each fold and seed from the cache, score them, and keep it all in a run folder."""

import time
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpkd.cache.folder import DEFAULT_CACHE
from fpkd.cache.turn import Modality
from fpkd.heads.batches import Dialogues
from fpkd.heads.causality import proves_causal
from fpkd.heads.metrics import Scores, score
from fpkd.heads.predictions import Predictions
from fpkd.heads.problem import Problem, open_problem
from fpkd.heads.published import PaperFigure, paper_figure
from fpkd.heads.runs import new_run, save_head, turn_identities, write_metrics, write_record
from fpkd.heads.settings import FitSettings, gather_settings
from fpkd.heads.splits import Fold, Places
from fpkd.heads.training import FUSED, Trained, schedule, train
from fpkd.heads.trials import dev_scores, for_each_seed, takes_dev_back, trials
from fpkd.reporter import Reporter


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
    shared_speakers: int  # on both sides of that division
    class_counts: dict[str, int]  # of all the labelled turns
    left_out: dict[str, int]  # by the label map
    causal: bool  # whether every head passed the check
    dev: Scores
    test: Scores | None  # None for data whose splits have no test
    students: dict[str, Scores]  # of each student's own classifier, on the test turns that have its modality
    paper: PaperFigure | None
    notices: list[str]
    seconds: float


class _Final(NamedTuple):
    """A fold's head for one seed, and what it found."""

    trained: Trained
    dev: NDArray[np.float32]
    predicted: dict[str, NDArray[np.float32]]
    is_causal: bool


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
    settings, reporter = gather_settings(config, overrides), Reporter(quiet=quiet)
    return fit_problem(open_problem(cache, dataset, encoders, settings, device, reporter), settings, out, reporter)


def fit_problem(
    problem: Problem, settings: FitSettings, out: str | Path | None, reporter: Reporter, title: str = "fit"
) -> FitResult:
    began = time.monotonic()
    settings = settings.model_copy(update={"modalities": tuple(problem.features)})
    division, labels, classes = problem.division, problem.labels, problem.classes
    present = {modality: feature.present for modality, feature in problem.features.items()}
    with (
        new_run(out, f"{problem.index.dataset}-{settings.head}") as run,
        reporter.progress(title, _all_epochs(problem, settings), "epoch") as bar,
    ):
        predictions, dev, heads = _train_heads(problem, settings, run, bar)
        test = np.concatenate([fold.test for fold in division.folds])
        scored = {FUSED: test} | {modality: test[has[test]] for modality, has in present.items()}
        scores = {
            name: score(labels[scored[name]], found.of(scored[name]), classes)
            for name, found in predictions.items()
            if len(scored[name])
        }
        result = FitResult(
            run=run,
            dataset=problem.index.dataset,
            encoders=problem.index.encoders,
            head=settings.head,
            modalities={modality: int(has.sum()) for modality, has in present.items()},
            seeds=settings.seeds,
            split=division.rule + (", and taken back for the final heads" if takes_dev_back(problem, settings) else ""),
            speakers=division.speakers,
            shared_speakers=division.shared_speakers,
            class_counts={name: int(np.sum(labels == label)) for label, name in enumerate(classes)},
            left_out=problem.left_out,
            causal=all(head["causal"] for head in heads),
            dev=dev,
            test=scores.pop(FUSED, None),
            students=scores,
            paper=paper_figure(problem.index, division, settings),
            notices=reporter.notices,
            seconds=round(time.monotonic() - began, 2),
        )
        predictions[FUSED].write(run, present)
        write_metrics(run, result)
        identities = turn_identities(problem.index)
        seen = {identities[place] for fold in division.folds for place in (*fold.train, *fold.dev)}
        record = {"device": str(problem.device), "classes": classes, "causal": result.causal, "heads": heads}
        write_record(run, settings, record | problem.provenance | {"seen": sorted(seen - {""})})
    return result


def _all_epochs(problem: Problem, settings: FitSettings) -> int:
    folds, dialogues = problem.division.folds, Dialogues(problem.turns, {}, settings, problem.device)
    lessons = [fold.train for fold in folds]
    lessons += [np.union1d(fold.train, fold.dev) for fold in folds if takes_dev_back(problem, settings)]
    return settings.seeds * sum(schedule(dialogues.passages(turns), turns, settings)[1] for turns in lessons)


def _train_heads(
    problem: Problem, settings: FitSettings, run: Path, bar: Any
) -> tuple[dict[str, Predictions], Scores, list[dict[str, Any]]]:
    """The predictions of the fused classifier and of each student, the dev scores, and each head's record."""
    folds = problem.division.folds
    predictions: dict[str, Predictions] = defaultdict(
        lambda: Predictions(problem.turns, problem.classes, settings.seeds)
    )
    dev: list[list[Any]] = []
    heads = []
    for number, (fold, places) in enumerate(zip(folds, _to_predict(problem), strict=True), 1):
        dev.append([])
        for place, (seed, final) in enumerate(_final_heads(problem, fold, places, settings, bar).items()):
            trained = final.trained
            dev[-1].append(final.dev)
            if len(folds) == 1:
                predictions[FUSED].add(place, fold.dev, final.dev, "dev", number)
            for name, probabilities in final.predicted.items():
                predictions[name].add(place, places, probabilities, "test", number)
            heads.append(
                {
                    **save_head(run, number, seed, trained),
                    "causal": final.is_causal,
                    "trust": trained.trust,
                    "batch_size": trained.batch_size,
                    "kept_epoch": trained.kept_epoch,
                    "epochs": [asdict(epoch) for epoch in trained.curve],
                }
            )
    return predictions, dev_scores(problem, dev), heads


def _final_heads(problem: Problem, fold: Fold, places: Places, settings: FitSettings, bar: Any) -> dict[int, _Final]:
    """By seed."""
    lesson = problem.lesson(fold.train, settings)
    found = trials(problem, lesson, fold.dev, settings, bar.update)
    if takes_dev_back(problem, settings):
        del lesson  # or the features would be in memory twice
        lesson = problem.lesson(np.union1d(fold.train, fold.dev), settings)

    def finish(seed: int) -> _Final:
        trained, on_dev = found[seed]
        if takes_dev_back(problem, settings):
            trained = train(problem, lesson, settings, seed, dev=None, keep_best=False, after_epoch=bar.update)
            trained.inherit(found[seed].trained)
        predicted = trained.predict(lesson.dialogues, places, problem.classes)
        is_causal = proves_causal(trained.head, lesson.dialogues, fold.train, len(trained.classes))
        return _Final(trained, on_dev, predicted, is_causal)

    return for_each_seed(problem, settings, finish)


def _to_predict(problem: Problem) -> list[Places]:
    """By fold: its test turns, and the unlabelled turns of every dialogue that is not another fold's to test."""
    turns, folds = problem.turns, problem.division.folds
    tested_in = {turns[place].dialogue: number for number, fold in enumerate(folds) for place in fold.test}
    unlabelled = np.flatnonzero(problem.labels < 0)
    return [
        np.array([*fold.test, *(p for p in unlabelled if tested_in.get(turns[p].dialogue, number) == number)], np.intp)
        for number, fold in enumerate(folds)
    ]
