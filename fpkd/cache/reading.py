"""The cache as stage 2 and users see it: turns, and an array for each modality."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpkd.cache.folder import DEFAULT_CACHE, FORMAT_VERSION, Cache
from fpkd.cache.index import Column, Index
from fpkd.cache.shards import shards_in
from fpkd.cache.store import store_name
from fpkd.cache.turn import SPLITS, Modality, Turn, label_numbers, parse_modalities
from fpkd.errors import FpkdError, require_choice

if TYPE_CHECKING:
    from fpkd.cache.dataset import TurnDataset


class Features(NamedTuple):
    values: NDArray[np.float16]  # text and audio: [turns, layers, width]; video: [turns, frames, regions, width]
    mask: NDArray[np.bool_]  # [turns, layers or frames]; where it is false, the values mean nothing

    @property
    def present(self) -> NDArray[np.bool_]:
        return np.asarray(self.mask.any(axis=1))


@dataclass(frozen=True)
class Extraction:
    cache: Cache
    index: Index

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
    def labels(self) -> NDArray[np.intp]:
        """Each turn's place in `classes`, or -1 where it has no label."""
        return label_numbers(self.turns, self.classes)

    def dataset(self, split: str | None = None, *, modalities: str | Iterable[str] | None = None) -> "TurnDataset":
        """The labelled turns of a split or, with no split, every turn."""
        from fpkd.cache.dataset import TurnDataset  # the only part of the cache that needs torch

        if split is not None:
            require_choice("split", split, SPLITS)
        places = [p for p, turn in enumerate(self.turns) if split is None or (turn.split == split and turn.label)]
        if not places:
            raise FpkdError(f"{self.index.dataset} has no labelled turns in {split}. Give no split to get every turn.")
        return TurnDataset(self, places, parse_modalities(modalities) if modalities else self.modalities)

    def column(self, modality: Modality) -> Column:
        if modality not in self.index.columns:
            raise FpkdError(
                f"{self.index.dataset} was extracted without {modality}: it has {', '.join(self.modalities)}. "
                f"If the data has {modality}, add it with `fpkd extract --modalities {modality}`."
            )
        return self.index.columns[modality]

    def features(self, modality: Modality) -> Features:
        """Reads one modality of every turn into memory."""
        column = self.column(modality)
        return Features(*self.cache.store(column.fingerprint).read(column.keys))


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
        "format": FORMAT_VERSION,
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
                "present": len(index.turns) - sum(column.causes.values()),
                "missing": column.causes,
                "store": store_name(column.fingerprint),
                "fingerprint": column.fingerprint,
            }
            for modality, column in index.columns.items()
        },
    }
