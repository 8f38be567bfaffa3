"""What a head is asked to learn: an extraction's features and labels, divided into folds."""

import functools
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from fpkd.cache.features import digest
from fpkd.cache.index import Index
from fpkd.cache.reading import Extraction, Features, open_cache
from fpkd.cache.turn import Modality, Turn, label_numbers
from fpkd.devices import choose_device
from fpkd.errors import FpkdError, require_choice
from fpkd.heads.batches import Dialogues
from fpkd.heads.labels import relabel
from fpkd.heads.models import head_class
from fpkd.heads.scaling import Scaler, fit_scaler, scaled
from fpkd.heads.settings import FitSettings
from fpkd.heads.splits import Division, Places, divide
from fpkd.reporter import Reporter, counted


class Lesson(NamedTuple):
    """Every turn's features as they look to a head that learns from `turns`."""

    turns: Places
    known: Places  # the classes that they have, so a class that only test has adds no weight to the head
    scalers: dict[Modality, Scaler]
    inputs: dict[Modality, tuple[torch.Tensor, torch.Tensor]]


@dataclass(frozen=True)
class Problem:
    index: Index
    turns: list[Turn]  # after the label map
    classes: list[str]
    labels: Places  # -1 for none
    left_out: dict[str, int]
    division: Division
    features: dict[Modality, Features]
    device: torch.device

    def only(self, modalities: tuple[Modality, ...]) -> "Problem":
        return replace(self, features={modality: self.features[modality] for modality in modalities})

    def lesson(self, turns: Places) -> Lesson:
        scalers = {modality: fit_scaler(modality, feature, turns) for modality, feature in self.features.items()}
        inputs = {modality: scaled(modality, self.features[modality], scaler) for modality, scaler in scalers.items()}
        return Lesson(turns, np.unique(self.labels[turns]), scalers, inputs)

    def dialogues(self, lesson: Lesson, settings: FitSettings) -> Dialogues:
        return Dialogues(self.turns, lesson.inputs, settings, self.device)

    @functools.cached_property
    def provenance(self) -> dict[str, Any]:
        """All that decides a result, besides the settings."""
        columns = {modality: self.index.columns[modality] for modality in self.features}
        return {
            "dataset": self.index.dataset,
            "encoders": self.index.encoders,
            "source": asdict(self.index.source),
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
                {split: [self.turns[place].id for place in places] for split, places in fold._asdict().items()}
                for fold in self.division.folds
            ],
        }


def open_problem(
    cache: str | Path,
    dataset: str | Path | None,
    encoders: str | Path | None,
    settings: FitSettings,
    device: str,
    reporter: Reporter,
) -> Problem:
    head_class(settings.head)  # a wrong name fails before any features are read
    where = choose_device(device)
    extraction = open_cache(cache, dataset=dataset, encoders=encoders)
    index = extraction.index
    index.require_current()
    reporter.notice(f"Using {index.dataset} with the {index.encoders} encoders: {counted(len(index.turns), 'turn')}.")
    for name in settings.label_map:
        require_choice("class in the label map", name, extraction.classes)
    relabelled = relabel(index.turns, extraction.classes, settings.label_map)
    report_left_out(relabelled.left_out, reporter)
    turns, classes = relabelled.turns, relabelled.classes
    labels = label_numbers(turns, classes)
    division = divide(turns, settings.folds, settings.group_by, index.source.group_by)
    _check_classes(division, labels, classes, reporter)
    features = _read_features(extraction, settings, division, reporter)
    return Problem(index, turns, classes, labels, relabelled.left_out, division, features, where)


def report_left_out(left_out: Mapping[str, int], reporter: Reporter) -> None:
    if left_out:
        classes = ", ".join(f"{name} {count:,}" for name, count in left_out.items())
        reporter.notice(f"The label map leaves out {counted(sum(left_out.values()), 'turn')}: {classes}.")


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
