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
from fpkd.cache.reading import Extraction, open_cache
from fpkd.cache.turn import Modality, Turn, label_numbers
from fpkd.devices import choose_device
from fpkd.errors import FpkdError, require_choice
from fpkd.heads.batches import Dialogues, Input
from fpkd.heads.labels import relabel
from fpkd.heads.memory import spare_bytes
from fpkd.heads.models import head_class
from fpkd.heads.scaling import Scaler, fit_scaler, scaled, scaled_turns
from fpkd.heads.settings import FitSettings
from fpkd.heads.shards import Shards
from fpkd.heads.splits import Division, Places, divide
from fpkd.reporter import Reporter, counted


class Lesson(NamedTuple):
    """Every turn's features as they look to a head that learns from `turns`."""

    turns: Places
    known: Places  # the classes that they have, so a class that only test has adds no weight to the head
    scalers: dict[Modality, Scaler]
    dialogues: Dialogues


@dataclass(frozen=True)
class Problem:
    index: Index
    turns: list[Turn]  # after the label map
    classes: list[str]
    labels: Places  # -1 for none
    left_out: dict[str, int]
    division: Division
    features: dict[Modality, Shards]
    streamed: list[Modality]  # read for each batch, as they do not fit in memory
    device: torch.device

    def only(self, modalities: tuple[Modality, ...]) -> "Problem":
        return replace(self, features={modality: self.features[modality] for modality in modalities})

    def lesson(self, turns: Places, settings: FitSettings) -> Lesson:
        scalers: dict[Modality, Scaler] = {}
        inputs: dict[Modality, Input] = {}
        for modality in self.features:
            scalers[modality], inputs[modality] = self._standardised(modality, turns)
        return Lesson(
            turns, np.unique(self.labels[turns]), scalers, Dialogues(self.turns, inputs, settings, self.device)
        )

    def _standardised(self, modality: Modality, turns: Places) -> tuple[Scaler, Input]:
        """Each lesson reads the features afresh and scales them where they lie, so they are in memory only once."""
        shards = self.features[modality]
        if modality in self.streamed:
            scaler = fit_scaler(modality, shards, turns)
            return scaler, functools.partial(scaled_turns, modality, shards, scaler)
        features = shards.read(np.arange(len(self.turns)))
        scaler = fit_scaler(modality, features, turns)
        values, mask = scaled(modality, features, scaler, overwrite=True)
        if self.device.type == "cuda" and values.nbytes < torch.cuda.mem_get_info(self.device)[0] / 2:
            values, mask = values.to(self.device), mask.to(self.device)
        return scaler, (values, mask)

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
    for deviation in index.source.deviations:
        reporter.notice(f"Not comparable with other results on {index.dataset}: {deviation}.")
    for name in settings.label_map:
        require_choice("class in the label map", name, extraction.classes)
    relabelled = relabel(index.turns, extraction.classes, settings.label_map)
    report_left_out(relabelled.left_out, reporter)
    turns, classes = relabelled.turns, relabelled.classes
    labels = label_numbers(turns, classes)
    division = divide(turns, settings.folds, settings.group_by, index.source.group_by)
    _check_classes(division, labels, classes, reporter)
    features = _open_features(extraction, settings, division, reporter)
    streamed = _to_stream(features, settings, reporter)
    return Problem(index, turns, classes, labels, relabelled.left_out, division, features, streamed, where)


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


def _open_features(
    extraction: Extraction, settings: FitSettings, division: Division, reporter: Reporter
) -> dict[Modality, Shards]:
    features = {}
    for modality in settings.modalities or extraction.modalities:
        feature = Shards(extraction, modality)
        if all(feature.present[fold.train].any() for fold in division.folds):
            features[modality] = feature
        elif settings.modalities:
            raise FpkdError(f"The modalities include {modality}, but a fold has no training turn with it.")
        else:
            reporter.notice(f"Leaving out {modality}: a fold has no training turn with it.")
    if not features:
        raise FpkdError("No training turn has any features. `fpkd cache info` shows why they are masked.")
    return features


def _to_stream(features: Mapping[Modality, Shards], settings: FitSettings, reporter: Reporter) -> list[Modality]:
    """The largest, until the rest fit in memory."""
    sizes = {modality: feature.nbytes for modality, feature in features.items()}
    room = spare_bytes() if settings.memory_gb is None else settings.memory_gb * 1e9
    streamed = [m for m, size in sizes.items() if sum(other for other in sizes.values() if other <= size) > room]
    if streamed:
        reporter.notice(
            f"The features need {sum(sizes.values()) / 1e9:.1f} GB of memory and may take {max(room, 0) / 1e9:.1f} GB "
            f"(memory_gb), so each batch reads its {' and '.join(streamed)} from the cache, which is slower."
        )
    return streamed
