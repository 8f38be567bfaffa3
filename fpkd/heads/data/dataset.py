"""What a head is asked to learn: an extraction's features and labels, divided into folds."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from fpkd.cache.index import Index
from fpkd.cache.joined import Datasets, Joined, listed
from fpkd.cache.reading import Extraction, open_cache
from fpkd.core.copies import Content
from fpkd.core.devices import choose_device, describe_device, keep_within_quota
from fpkd.core.errors import FpkdError, require_choice
from fpkd.core.files import digest
from fpkd.core.log import Log, counted
from fpkd.core.machine import library_versions, spare_bytes
from fpkd.core.modalities import Modality, describe_empty_cells
from fpkd.core.turns import Indices, Turn
from fpkd.heads.data.batches import Dialogues, Reader
from fpkd.heads.data.labels import Truth
from fpkd.heads.data.projection import projected_width
from fpkd.heads.data.scaling import (
    Scaler,
    fit_projecting_scaler,
    fit_scaler,
    input_shape,
    standardised,
    standardised_in_chunks,
    standardised_in_place,
)
from fpkd.heads.data.splits import Dataset, Splits, divide
from fpkd.heads.data.targets import read_target
from fpkd.heads.models import head_class, require_task
from fpkd.heads.record import RUN_LIBRARIES, FeatureRecord, FoldRecord, Record
from fpkd.heads.settings import FitSettings
from fpkd.heads.tasks.task import Task

SMALL_BYTES = 3e8  # of a modality that is read from the cache once, and not for each fold


class TrainingSet(NamedTuple):
    """A fold's train and dev dialogues, as they look to a head that is scaled by train."""

    scalers: dict[Modality, Scaler]
    dialogues: Dialogues


@dataclass(frozen=True)
class FitData:
    extraction: Extraction
    task: Task
    truth: Truth
    turns: list[Turn]  # each with its truth as its label
    left_out: dict[str, int]
    splits: Splits
    contents: list[Content]
    modalities: tuple[Modality, ...]
    streamed: list[Modality]  # read for each batch, as they do not fit in memory
    widths: dict[Modality, int]  # of those that are projected
    device: torch.device
    has_room: bool  # for every fold's features at once
    kept: dict[tuple[int, Modality], tuple[Scaler, Reader]] | None = None

    @property
    def index(self) -> Index:
        return self.extraction.index

    def keeping(self) -> "FitData":
        """For many fits, which then share the reading, scaling and projecting."""
        return replace(self, kept={}) if self.has_room else self

    def training_set(self, fold: int, settings: FitSettings) -> TrainingSet:
        """Folds count from 1."""
        train, dev, _ = self.splits.folds[fold - 1]
        dialogues = {self.turns[turn].dialogue for turn in (*train, *dev)}
        held = np.flatnonzero([turn.dialogue in dialogues for turn in self.turns])
        kept, scalers, readers = {} if self.kept is None else self.kept, {}, {}
        for modality in self.modalities:
            if (fold, modality) not in kept:
                kept[fold, modality] = self._standardised(modality, train, held)
            scalers[modality], readers[modality] = kept[fold, modality]
        return TrainingSet(scalers, Dialogues(self.turns, readers, settings, self.device))

    def _standardised(self, modality: Modality, turns: Indices, held: Indices) -> tuple[Scaler, Reader]:
        """The features are read afresh and scaled where they lie, so they are in memory only once."""
        origin, read = self.index.columns[modality], functools.partial(self.extraction.features, modality)
        scaler = self._projecting_scaler(modality, turns) if modality in self.widths else None
        if modality in self.streamed:
            own = scaler or fit_scaler(origin, read, turns)
            return own, lambda wanted: standardised(origin, own, read(wanted))
        if scaler:
            values, mask = standardised_in_chunks(origin, scaler, read, held)
        else:
            features = read(held)
            scaler = fit_scaler(origin, features.rows, np.searchsorted(held, turns))
            values, mask = standardised_in_place(origin, scaler, features)
        if self.device.type == "cuda" and values.nbytes < torch.cuda.mem_get_info(self.device)[0] / 2:
            values, mask = values.to(self.device), mask.to(self.device)

        def select(wanted: Indices) -> tuple[torch.Tensor, torch.Tensor]:
            rows = torch.from_numpy(np.searchsorted(held, wanted)).to(values.device)
            return values.index_select(0, rows), mask.index_select(0, rows)

        return scaler, select

    def _projecting_scaler(self, modality: Modality, train: Indices) -> Scaler:
        """The unlabelled turns of train's dialogues count too, as the head reads them as context."""
        dialogues = {self.turns[turn].dialogue for turn in train}
        is_seen = np.array([turn.label is None and turn.dialogue in dialogues for turn in self.turns])
        is_seen[train] = True
        read, seen = functools.partial(self.extraction.features, modality), is_seen & self.extraction.present(modality)
        return fit_projecting_scaler(self.index.columns[modality], read, np.flatnonzero(seen), self.widths[modality])

    def record(self, settings: FitSettings) -> Record:
        """Of a run that has no heads yet."""
        folds, lengths = self.splits.folds, Counter(turn.dialogue for turn in self.turns)
        columns = {modality: self.index.columns[modality] for modality in self.modalities}
        return Record(
            versions=library_versions(*RUN_LIBRARIES),
            threads=torch.get_num_threads(),
            settings=settings.with_head_defaults().changed({"modalities": self.modalities, "task": self.task.KIND}),
            device=str(self.device),
            has_context=any(lengths[self.turns[turn].dialogue] > 1 for fold in folds for turn in fold.train),
            classes=self.task.names,
            ranges=self.task.ranges,
            dataset=self.index.dataset,
            datasets=list(self.extraction.parts) if isinstance(self.extraction, Joined) else [],
            encoders=self.index.encoders,
            source=self.index.source,
            features={
                m: FeatureRecord(c.fingerprint, c.settings, c.versions, digest(c.keys)) for m, c in columns.items()
            },
            folds=[FoldRecord(*([self.turns[turn].id for turn in side] for side in fold)) for fold in folds],
            contents={self.turns[turn].id: self.contents[turn] for fold in folds for side in fold for turn in side},
        )


def open_data(
    cache: str | Path,
    dataset: Datasets | None,
    encoders: str | Path | None,
    settings: FitSettings,
    device: str,
    log: Log,
) -> FitData:
    head_class(settings.head)  # a wrong name fails before any features are read
    where = choose_device(device)
    keep_within_quota()
    log.notice(describe_device(device))
    each = [open_cache(cache, dataset=name, encoders=encoders) for name in listed(dataset)]
    for index in (own.index for own in each):
        index.require_current(settings.modalities or index.columns)
        log.notice(f"Using {index.dataset} with the {index.encoders} encoders: {counted(len(index.turns), 'turn')}.")
        for deviation in index.source.deviations:
            log.notice(f"Not comparable with other results on {index.dataset}: {deviation}.")
    extraction = Joined(each, settings.modalities) if len(each) > 1 else each[0]
    task, truth, turns, left_out = read_target(extraction, settings, log)
    require_task(settings.head, task.KIND)
    task.weights(settings.class_weights, truth[~np.isnan(truth).all(1)])  # a wrong name fails before training
    contents, source = extraction.contents(), extraction.index.source
    splits = divide(
        turns,
        settings.folds,
        settings.group_by,
        source.group_by,
        contents if source.kind == "manifest" or len(each) > 1 else None,
        names=[list(itertools.compress(task.names, row)) for row in task.has(truth).tolist()],
        datasets=[Dataset(n, p.turns, p.index.source.group_by) for n, p in extraction.parts.items() if len(each) > 1],
    )
    for split, count in splits.copies.items():
        log.notice(
            f"Left out of the {split} score, as copies of turns that the head learns from: {counted(count, 'turn')}."
        )
    if splits.nameless:
        log.notice(
            f"No speaker is known for {counted(splits.nameless, 'labelled turn')}, "
            "so their speakers may be on both sides of the split."
        )
    _check_learnable(splits, task, truth, settings, log)
    modalities = _usable(extraction, settings, splits, log)
    widths = _projected_widths(extraction, modalities, settings)
    sizes = {modality: _size(extraction, modality, widths.get(modality)) for modality in modalities}
    room = spare_bytes() if settings.memory_gb is None else settings.memory_gb * 1e9
    streamed = _to_stream(sizes, room, log)
    has_room = len(splits.folds) == 1 or len(splits.folds) * sum(sizes.values()) <= room
    for modality in widths:
        if _size(extraction, modality, None) < min(SMALL_BYTES, room / 8):
            extraction.hold(modality)
    return FitData(
        extraction, task, truth, turns, left_out, splits, contents, modalities, streamed, widths, where, has_room
    )


def _check_learnable(splits: Splits, task: Task, truth: Truth, settings: FitSettings, log: Log) -> None:
    unseen = np.zeros(len(task.names), bool)
    for train, dev, test in splits.folds:
        task.require_learnable(truth[train])
        learned = np.concatenate([train, dev]) if settings.retrain and splits.is_dev_set_aside else train
        unseen |= task.has(truth[np.concatenate([dev, test])]).any(0) & ~task.has(truth[learned]).any(0)
    if unseen.any():
        names = ", ".join(itertools.compress(task.names, unseen))
        where = "some folds' training turns" if len(splits.folds) > 1 else "the training turns"
        log.notice(f"Not in {where}, and so scored there but never predicted: {names}.")


def _usable(extraction: Extraction, settings: FitSettings, splits: Splits, log: Log) -> tuple[Modality, ...]:
    accepted, modalities = getattr(head_class(settings.head), "accepted_modalities", None), []
    for modality in settings.modalities or extraction.modalities:
        present, obstacle = extraction.present(modality), None
        if accepted and modality not in accepted:
            obstacle = f"the {settings.head} head takes only {', '.join(accepted)}"
        elif not all(present[fold.train].any() for fold in splits.folds):
            obstacle = "a fold has no training turn with it"
        if not obstacle:
            modalities.append(modality)
        elif settings.modalities:
            raise FpkdError(f"The modalities include {modality}, but {obstacle}.")
        else:
            log.notice(f"Leaving out {modality}: {obstacle}.")
    if not modalities:
        raise FpkdError("No training turn has features that the head can use. `fpkd cache info` shows what there is.")
    if settings.teacher != FitSettings.model_fields["teacher"].default and settings.teacher not in modalities:
        require_choice("teacher", settings.teacher, extraction.modalities)
        log.notice(f"The teacher, {settings.teacher}, is not among the modalities, so there is no distillation.")
    for modality in modalities:
        describe_empty_cells(modality, extraction.column(modality), log)
    return tuple(modalities)


def _projected_widths(
    extraction: Extraction, modalities: Iterable[Modality], settings: FitSettings
) -> dict[Modality, int]:
    widths = {}
    for modality in modalities if vars(head_class(settings.head)).get("takes_components") else ():
        layout = extraction.column(modality).layout
        shape = input_shape(layout, extraction.features(modality, np.arange(1)))
        if width := projected_width(shape, settings.components, is_tokens=layout == "tokens"):
            widths[modality] = width
    return widths


def _size(extraction: Extraction, modality: Modality, width: int | None) -> int:
    """In bytes, as it is held."""
    values = extraction.features(modality, np.arange(1)).values
    parts = math.prod(values.shape[:3]) if extraction.column(modality).layout == "tokens" else 1
    return len(extraction.turns) * (2 * parts * width if width else values.nbytes)


def _to_stream(sizes: Mapping[Modality, int], room: float, log: Log) -> list[Modality]:
    """The largest, until the rest fit in memory."""
    streamed = [m for m, size in sizes.items() if sum(other for other in sizes.values() if other <= size) > room]
    if streamed:
        log.notice(
            f"The features need {sum(sizes.values()) / 1e9:.1f} GB of memory and may take {max(room, 0) / 1e9:.1f} GB "
            f"(memory_gb), so each batch reads its {' and '.join(streamed)} from the cache, which is slower."
        )
    return streamed
