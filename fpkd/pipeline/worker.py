"""Turning inputs into shards. One device, several GPUs and a Dask cluster all do it through `Worker.fill`."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fpkd.cache.features import Absent
from fpkd.cache.store import ShardWriter, Store
from fpkd.cache.turn import Clip
from fpkd.pipeline.checkpoints import Checkpoint
from fpkd.pipeline.extractor import Extractor
from fpkd.pipeline.presets import ModelSettings
from fpkd.pipeline.prompts import Prompt

LOT_TURNS = {"text": 1024, "audio": 256, "video": 256}  # at most, unless one file has more
LOTS_A_WORKER = 4  # at least, so that all finish at about the same time


@dataclass(frozen=True)
class Lot:
    """Some inputs, and all that a worker on another machine needs to store their features."""

    checkpoint: Checkpoint
    settings: ModelSettings
    fingerprint: dict[str, Any]
    features: Path  # the cache's folder of stores
    sources: dict[str, Prompt | Clip]

    def divided(self, workers: int) -> list["Lot"]:
        """A file's turns stay together, so that it is read once."""
        files: dict[str, dict[str, Prompt | Clip]] = defaultdict(dict)
        for key, source in self.sources.items():
            files[source.path if isinstance(source, Clip) else key][key] = source
        size = min(LOT_TURNS[self.checkpoint.modality], math.ceil(len(self.sources) / (LOTS_A_WORKER * workers)))
        parts: list[dict[str, Prompt | Clip]] = []
        for sources in files.values():
            if not parts or len(parts[-1]) >= size:
                parts.append({})
            parts[-1] |= sources
        return [replace(self, sources=part) for part in parts]


@dataclass
class Outcome:
    failures: dict[str, Absent] = field(default_factory=dict)  # those that may pass, and are tried again next time
    blended: set[str] = field(default_factory=set)  # files in which two speakers' channels were mixed

    def add(self, other: "Outcome") -> None:
        self.failures |= other.failures
        self.blended |= other.blended


class Worker:
    """One device. It keeps an encoder loaded until it is given a lot for another."""

    def __init__(self, device: str, cores: int | None = None) -> None:
        self._device, self._cores = device, cores
        self._held: tuple[Lot, Extractor, Store] | None = None

    def fill(self, lot: Lot, advance: Callable[[], object] = lambda: None) -> Outcome:
        """Stores what the cache still lacks of the lot. `advance` is called for each turn."""
        extractor, store = self._ready(replace(lot, sources={}))
        sources = {key: source for key, source in lot.sources.items() if key not in store}
        outcome = Outcome()
        with ShardWriter(store) as writer, contextlib.closing(extractor.features(sources)) as results:
            for key, result in results:
                if isinstance(result, Absent) and not result.cause.is_lasting:
                    outcome.failures[key] = result
                else:
                    writer.add(key, result)
                advance()
        outcome.blended = extractor.decoders.take_blended()
        return outcome

    def close(self) -> None:
        if self._held:
            self._held[1].decoders.close()
        self._held = None

    def _ready(self, kind: Lot) -> tuple[Extractor, Store]:
        if self._held and self._held[0] == kind:
            self._held[2].refresh()
        else:
            self.close()
            extractor = Extractor(
                kind.checkpoint, kind.settings, self._device, kind.fingerprint["precision"], self._cores
            )
            self._held = kind, extractor, Store(kind.features, kind.fingerprint)
        return self._held[1:]
