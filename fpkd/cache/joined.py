"""Several datasets as one extraction. Ids, dialogues and speakers are written `dataset/name`, to keep them apart."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fpkd.cache.index import Column, Index, Source
from fpkd.cache.reading import Extraction, Part
from fpkd.core.copies import Content, Seen
from fpkd.core.errors import FpkdError
from fpkd.core.features import Absent, Cause, Features
from fpkd.core.modalities import Modality, in_order
from fpkd.core.turns import DATASET_COLUMN, NO_NAME, Indices, Turn, folded

Datasets = str | Path | Sequence[str | Path]


def listed(datasets: Datasets | None) -> list[str | Path | None]:
    return [datasets] if isinstance(datasets, str | Path) else [*datasets] if datasets else [None]


class Joined(Extraction):
    """A modality that a dataset lacks is absent in its turns."""

    def __init__(self, extractions: Sequence[Extraction], modalities: Collection[Modality] | None = None) -> None:
        """With `modalities`, the others need not agree between the datasets."""
        indexes = [extraction.index for extraction in extractions]
        if twice := [name for name, count in Counter(index.dataset for index in indexes).items() if count > 1]:
            raise FpkdError(f"--dataset names {twice[0]} twice.")
        source = Source(
            "joined",
            "",
            list(dict.fromkeys(name for index in indexes for name in index.source.classes)),
            transcriber=next((index.source.transcriber for index in indexes if index.source.transcriber), None),
        )
        names = in_order(m for index in indexes for m in index.columns if not modalities or m in modalities)
        joined = Index(
            "+".join(index.dataset for index in indexes),
            "+".join(dict.fromkeys(index.encoders for index in indexes)),
            source,
            [_apart(turn, index.dataset) for index in indexes for turn in index.turns],
            {modality: _column(indexes, modality) for modality in names},
        )
        super().__init__(extractions[0].cache, joined)
        self._extractions, self._starts = extractions, np.cumsum([0, *(len(index.turns) for index in indexes)])

    @property
    def parts(self) -> dict[str, Part]:
        return {
            own.index.dataset: Part(own.index, start + np.arange(len(own.turns)))
            for own, start in zip(self._extractions, self._starts, strict=False)
        }

    def contents(self) -> list[Content]:
        """A benchmark keeps its official turns, unless another of the datasets has a copy."""
        by_dataset = [own.contents() for own in self._extractions]
        contents = []
        for extraction, own in zip(self._extractions, by_dataset, strict=True):
            if extraction.index.source.kind == "manifest":
                contents += own
            else:
                others = Seen(content for other in by_dataset if other is not own for content in other)
                contents += [content if content in others else Content(content.key) for content in own]
        return contents

    def _from_disk(self, modality: Modality, turns: Indices | None) -> Features:
        self.column(modality)
        turns = np.arange(len(self.turns)) if turns is None else turns
        owners, whole = np.searchsorted(self._starts, turns, side="right") - 1, None
        for number, extraction in enumerate(self._extractions):
            rows = np.flatnonzero(owners == number)
            if found := extraction.read(modality, turns[rows] - self._starts[number] if len(rows) else np.arange(1)):
                whole = whole or Features(
                    np.zeros((len(turns), *found.values.shape[1:]), found.values.dtype),
                    np.zeros((len(turns), found.mask.shape[1]), bool),
                )
                whole.values[rows], whole.mask[rows] = found.values[: len(rows)], found.mask[: len(rows)]
        return whole or Features(np.zeros((len(turns), 0), np.float16), np.zeros((len(turns), 0), bool))


def _apart(turn: Turn, dataset: str) -> Turn:
    return replace(
        turn,
        id=f"{dataset}/{turn.id}",
        dialogue=f"{dataset}/{turn.dialogue}",
        speaker=turn.speaker if folded(turn.speaker) in NO_NAME else f"{dataset}/{turn.speaker}",
        extra=turn.extra | {DATASET_COLUMN: dataset},
    )


def _column(indexes: Sequence[Index], modality: Modality) -> Column:
    first, *others = (index for index in indexes if modality in index.columns)
    for other in others:
        if difference := first.columns[modality].difference(other.columns[modality]):
            name, ours, theirs = difference
            raise FpkdError(
                f"The {modality} features of {first.dataset} and {other.dataset} were made differently: {name} is "
                f"{ours} and {theirs}.\nExtract both with the same encoders, or leave {modality} out of --modalities."
            )
    absent = Absent(Cause.NOT_GIVEN)
    entries = [
        entry
        for index in indexes
        for entry in (index.columns[modality].entries if modality in index.columns else [absent] * len(index.turns))
    ]
    return replace(first.columns[modality], entries=entries)
