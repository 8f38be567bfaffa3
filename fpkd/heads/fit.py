"""`fpkd fit`: train a head for each fold and seed from the cache, score them, and keep it all in a run folder."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fpkd.cache.features import digest
from fpkd.cache.files import write_json
from fpkd.cache.folder import DEFAULT_CACHE
from fpkd.cache.reading import Extraction, Features, open_cache
from fpkd.cache.turn import Modality
from fpkd.devices import choose_device
from fpkd.errors import FpkdError
from fpkd.heads.batches import Dialogues
from fpkd.heads.metrics import Scores, score
from fpkd.heads.predictions import Predictions
from fpkd.heads.published import PaperFigure, paper_figure
from fpkd.heads.runs import SavedHead, new_run, save_head, write_record
from fpkd.heads.scaling import fit_scaler, scaled
from fpkd.heads.settings import FitSettings
from fpkd.heads.splits import Division, Fold, Places, divide
from fpkd.heads.training import Trained, predict, train
from fpkd.reporter import Reporter, counted
from fpkd.settings import read_toml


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
    dev: Scores
    test: Scores | None  # None for data whose splits have no test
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
    began = time.monotonic()
    values = read_toml(Path(config).expanduser()) if config else {}
    values |= {name: value for name, value in overrides.items() if value is not None}
    settings = FitSettings.checked(values, f"{config} or the options" if config else "the options")
    where, reporter = choose_device(device), Reporter(quiet=quiet)

    extraction = open_cache(cache, dataset=dataset, encoders=encoders)
    index, classes = extraction.index, extraction.classes
    reporter.notice(f"Using {index.dataset} with the {index.encoders} encoders: {counted(len(index.turns), 'turn')}.")
    division = divide(index.turns, settings.folds, settings.group_by, index.source.group_by)
    labels = np.array([classes.index(turn.label) if turn.label else -1 for turn in index.turns], np.intp)
    _check_classes(division, labels, classes, reporter)
    features = _read_features(extraction, settings, division, reporter)
    settings = settings.model_copy(update={"modalities": tuple(features)})

    predictions = Predictions(index.turns, classes, division.folds, settings.seeds)
    dev_guesses: list[list[Places]] = [[] for _ in range(settings.seeds)]
    heads = []
    with (
        new_run(out, f"{index.dataset}-{settings.head}") as run,
        reporter.progress("fit", len(division.folds) * settings.seeds, "head") as bar,
    ):
        for number, fold in enumerate(division.folds):
            known = np.unique(labels[fold.train])  # so a class that only test has adds no weight to the head
            trials = _train_seeds(extraction, features, labels, known, fold, settings, where)
            for place, (trained, saved, dialogues) in enumerate(trials):
                predictions.add(number, place, predict(trained.head, dialogues, predictions.places[number]), known)
                dev_guesses[place].append(known[predict(trained.head, dialogues, fold.dev).argmax(1)])
                heads.append(_keep(run, number + 1, settings.first_seed + place, trained, saved))
                bar.update()

        dev = np.concatenate([fold.dev for fold in division.folds])
        test = np.concatenate([fold.test for fold in division.folds])
        present = {modality: feature.present for modality, feature in features.items()}
        result = FitResult(
            run=run,
            dataset=index.dataset,
            encoders=index.encoders,
            head=settings.head,
            modalities={modality: int(has.sum()) for modality, has in present.items()},
            seeds=settings.seeds,
            split=division.rule,
            speakers=division.speakers,
            shared_speakers=division.shared_speakers,
            class_counts={name: int(np.sum(labels == label)) for label, name in enumerate(classes)},
            dev=score(labels[dev], [np.concatenate(guesses) for guesses in dev_guesses], classes),
            test=score(labels[test], list(predictions.probabilities[:, test].argmax(2)), classes)
            if len(test)
            else None,
            paper=paper_figure(index, division, tuple(features), settings.head),
            notices=reporter.notices,
            seconds=round(time.monotonic() - began, 2),
        )
        predictions.write(run, present)
        write_json(run / "metrics.json", {name: value for name, value in asdict(result).items() if name != "run"})
        write_record(
            run, settings, {"device": str(where), **_provenance(extraction, settings, division), "heads": heads}
        )
    return result


def _check_classes(division: Division, labels: Places, classes: list[str], reporter: Reporter) -> None:
    unseen: set[int] = set()
    for fold in division.folds:
        known = set(labels[fold.train].tolist())
        if len(known) < 2:
            raise FpkdError(f"Every training turn is labelled {classes[known.pop()]!r}, and a head needs two classes.")
        unseen |= {*labels[fold.dev].tolist(), *labels[fold.test].tolist()} - known
    if unseen:
        names = ", ".join(classes[label] for label in sorted(unseen))
        where = "some folds' training turns" if len(division.folds) > 1 else "the training turns"
        reporter.notice(f"Not in {where}, and so scored there but never predicted: {names}.")


def _read_features(
    extraction: Extraction, settings: FitSettings, division: Division, reporter: Reporter
) -> dict[Modality, Features]:
    features = {}
    for modality in settings.modalities or extraction.modalities:
        feature = extraction.features(modality)
        if all(feature.present[fold.train].any() for fold in division.folds):
            features[modality] = feature
        elif settings.modalities:
            raise FpkdError(f"The modalities include {modality}, but a fold has no training turn with it.")
        else:
            reporter.notice(f"Leaving out {modality}: a fold has no training turn with it.")
    if not features:
        raise FpkdError("No training turn has any features. `fpkd cache info` shows why they are masked.")
    return features


def _train_seeds(
    extraction: Extraction,
    features: Mapping[Modality, Features],
    labels: Places,
    known: Places,
    fold: Fold,
    settings: FitSettings,
    device: torch.device,
) -> Iterator[tuple[Trained, SavedHead, Dialogues]]:
    scalers = {modality: fit_scaler(modality, feature, fold.train) for modality, feature in features.items()}
    inputs = {modality: scaled(modality, feature, scalers[modality]) for modality, feature in features.items()}
    dialogues = Dialogues(extraction.turns, inputs, settings.context, device)
    shapes = {modality: tuple(scaler.mean.shape) for modality, scaler in scalers.items()}
    outputs = np.where(np.isin(labels, known), np.searchsorted(known, labels), len(known))
    for seed in range(settings.first_seed, settings.first_seed + settings.seeds):
        trained = train(
            dialogues,
            shapes,
            len(known),
            train=(fold.train, outputs[fold.train]),
            dev=(fold.dev, outputs[fold.dev]),
            settings=settings,
            seed=seed,
        )
        yield trained, SavedHead(trained.head, scalers, [extraction.classes[label] for label in known]), dialogues


def _keep(run: Path, fold: int, seed: int, trained: Trained, saved: SavedHead) -> dict[str, Any]:
    return {
        "fold": fold,
        "seed": seed,
        "weights": save_head(run, fold, seed, saved),
        "classes": saved.classes,
        "batch_size": trained.batch_size,
        "chosen_epoch": trained.chosen_epoch,
        "epochs": [asdict(epoch) for epoch in trained.curve],
    }


def _provenance(extraction: Extraction, settings: FitSettings, division: Division) -> dict[str, Any]:
    index = extraction.index
    columns = {modality: index.columns[modality] for modality in settings.modalities or ()}
    return {
        "dataset": index.dataset,
        "encoders": index.encoders,
        "source": asdict(index.source),
        "features": {
            modality: {
                "fingerprint": column.fingerprint,
                "settings": column.settings,
                "versions": column.versions,
                "keys": digest(column.keys),
            }
            for modality, column in columns.items()
        },
        "folds": [
            {split: [index.turns[place].id for place in places] for split, places in fold._asdict().items()}
            for fold in division.folds
        ],
    }
