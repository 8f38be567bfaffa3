"""The cache as stage 2 and users see it: turns and arrays, and `cache info`."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fpkd.cache.folder import DEFAULT_CACHE, Cache
from fpkd.cache.index import Column, Index
from fpkd.cache.shards import shards_in
from fpkd.cache.store import Store, store_name
from fpkd.core.copies import Content
from fpkd.core.errors import FpkdError, require_choice
from fpkd.core.features import Features
from fpkd.core.modalities import Modality, parse_modalities
from fpkd.core.turns import INPUTS, SPLITS, Indices, Turn, label_numbers

if TYPE_CHECKING:
    from fpkd.cache.dataset import TurnDataset


@dataclass(frozen=True)
class Part:
    index: Index
    turns: Indices


class Extraction:
    """One dataset's turns and their features. It is a `FeatureSource`."""

    def __init__(self, cache: Cache, index: Index) -> None:
        self.cache, self.index = cache, index
        self._stores: dict[Modality, Store] = {}
        self._held: dict[Modality, Features] = {}
        self._reading = threading.Lock()  # a store lists its shards anew when one has been replaced

    @property
    def turns(self) -> list[Turn]:
        return self.index.turns

    @property
    def classes(self) -> list[str]:
        return self.index.source.classes

    @property
    def modalities(self) -> tuple[Modality, ...]:
        return tuple(self.index.columns)

    @property
    def parts(self) -> dict[str, Part]:
        """By dataset. There are several only where extractions were joined."""
        return {self.index.dataset: Part(self.index, np.arange(len(self.turns)))}

    def contents(self) -> list[Content]:
        return self.index.contents()

    @property
    def labels(self) -> NDArray[np.intp]:
        """Each turn's place in `classes`, or -1 where it has no label."""
        return label_numbers(self.turns, self.classes)

    def dataset(self, split: str | None = None, *, modalities: str | Iterable[str] | None = None) -> "TurnDataset":
        """The labelled turns of a split or, with no split, every turn."""
        from fpkd.cache.dataset import TurnDataset  # the only part of the cache that needs torch

        if split is not None:
            require_choice("split", split, SPLITS)
        turns = np.flatnonzero([split is None or bool(turn.split == split and turn.label) for turn in self.turns])
        if not len(turns):
            raise FpkdError(f"{self.index.dataset} has no labelled turns in {split}. Give no split to get every turn.")
        chosen = parse_modalities(modalities) if modalities else self.modalities
        return TurnDataset(turns, self.labels[turns], {modality: self.features(modality, turns) for modality in chosen})

    def column(self, modality: Modality) -> Column:
        if modality not in self.index.columns:
            option = f"--modalities {modality}" if modality in INPUTS else f"--features {modality}=FILE"
            raise FpkdError(
                f"{self.index.dataset} was extracted without {modality}: it has {', '.join(self.modalities)}. "
                f"If the data has {modality}, add it with `fpkd extract {option}`."
            )
        return self.index.columns[modality]

    def present(self, modality: Modality) -> NDArray[np.bool_]:
        """Whether each turn has that modality."""
        return np.array([key is not None for key in self.column(modality).keys])

    def features(self, modality: Modality, turns: Indices | None = None) -> Features:
        """Reads one modality into memory: of every turn, or of `turns`."""
        if turns is not None and modality in self._held:
            return self._held[modality].rows(turns)
        return self._from_disk(modality, turns)

    def hold(self, modality: Modality) -> None:
        """Keeps it in memory, for those who will read it many times."""
        self._held[modality] = self.features(modality)

    def _from_disk(self, modality: Modality, turns: Indices | None) -> Features:
        column = self.column(modality)
        entries = column.entries if turns is None else [column.entries[turn] for turn in turns]
        with self._reading:
            if modality not in self._stores:
                self._stores[modality] = self.cache.store(column.fingerprint)
            return Features(*self._stores[modality].read([key if isinstance(key, str) else None for key in entries]))

    def read(self, modality: Modality, turns: Indices) -> Features | None:
        features = self.features(modality, turns) if modality in self.index.columns else None
        return features if features and features.values.size else None


def open_cache(
    cache: str | Path = DEFAULT_CACHE, *, dataset: str | Path | None = None, encoders: str | Path | None = None
) -> Extraction:
    """Opens the only extraction that matches `dataset` and `encoders`."""
    folder = Cache(cache)
    return Extraction(folder, folder.find(dataset, encoders))


def cache_info(cache: str | Path = DEFAULT_CACHE) -> dict[str, Any]:
    """What a cache holds: its extractions, and the stores of features that they use."""
    folder = Cache(cache)
    indexes = [Index.read(folder.index_path(*names)) for names in folder.extractions()]
    sizes = {store.name: sum(shard.stat().st_size for shard in shards_in(store)) for store in folder.stores()}
    used = {store_name(column.fingerprint) for index in indexes for column in index.columns.values()}
    return {
        "cache": str(folder.folder),
        "format": folder.format,
        "bytes": sum(sizes.values()),
        "extractions": [_describe(index) for index in indexes],
        "unfinished": folder.unfinished(),
        "stores": [{"name": name, "bytes": size, "in_use": name in used} for name, size in sizes.items()],
    }


def _describe(index: Index) -> dict[str, Any]:
    return {
        "dataset": index.dataset,
        "encoders": index.encoders,
        "protocol": index.source.protocol,
        "turns": len(index.turns),
        "labelled": sum(turn.label is not None for turn in index.turns),
        "dialogues": len({turn.dialogue for turn in index.turns}),
        "classes": index.source.classes,
        "modalities": {
            modality: {
                "input": column.input,
                "layout": column.layout,
                "present": len(index.turns) - sum(column.causes.values()),
                "missing": column.causes,
                "store": store_name(column.fingerprint),
                "fingerprint": column.fingerprint,
            }
            for modality, column in index.columns.items()
        },
    }
