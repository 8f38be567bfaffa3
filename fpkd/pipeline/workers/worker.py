"""Turning inputs into shards. One device, several GPUs and a Dask cluster all do it through `Worker.fill`."""

import contextlib
import math
import queue
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fpkd.cache.store import ShardWriter, Store
from fpkd.core.devices import choose_device, describe_device, fastest_precision
from fpkd.core.features import Absent
from fpkd.core.machine import usable_cores
from fpkd.core.modalities import Modality
from fpkd.core.turns import Clip
from fpkd.pipeline.encoders.prompts import Prompt
from fpkd.pipeline.workers.extractor import Extractor, Model

CHUNK_PROMPTS, CHUNK_CLIPS = 1024, 256  # at most, unless one file has more
CHUNKS_A_WORKER = 4  # at least, so that all finish at about the same time


@dataclass(frozen=True)
class Chunk:
    """Some inputs of modalities that share one decoding, and all that a worker needs to store their features."""

    models: dict[Modality, Model]
    fingerprints: dict[Modality, dict[str, Any]]
    features: Path  # the cache's folder of stores
    sources: dict[str, Prompt | Clip]

    def divided(self, workers: int) -> list["Chunk"]:
        """A file's turns stay together, so that it is read once."""
        files: dict[str, dict[str, Prompt | Clip]] = defaultdict(dict)
        for key, source in self.sources.items():
            files[source.path if isinstance(source, Clip) else key][key] = source
        most = CHUNK_CLIPS if any(isinstance(source, Clip) for source in self.sources.values()) else CHUNK_PROMPTS
        size = min(most, math.ceil(len(self.sources) / (CHUNKS_A_WORKER * workers)))
        parts: list[dict[str, Prompt | Clip]] = []
        for sources in files.values():
            if not parts or len(parts[-1]) >= size:
                parts.append({})
            parts[-1] |= sources
        return [replace(self, sources=part) for part in parts]


@dataclass
class Outcome:
    failures: dict[str, Absent] = field(default_factory=dict)  # of decoding, which may pass and are tried again
    mixed: set[str] = field(default_factory=set)  # files in which two speakers' channels were mixed
    soundprints: dict[str, str] = field(default_factory=dict)  # by key

    def add(self, other: "Outcome") -> None:
        self.failures |= other.failures
        self.mixed |= other.mixed
        self.soundprints |= other.soundprints


class Worker:
    """One device. It keeps its encoders loaded until it is given a chunk for others."""

    def __init__(self, device: str, cores: int | None = None) -> None:
        self._device, self._cores = device, cores
        self._held: tuple[Chunk, Extractor, dict[Modality, Store]] | None = None

    def fill(self, chunk: Chunk, advance: Callable[[], object] = lambda: None) -> Outcome:
        """Stores what the cache still lacks of the chunk. `advance` is called for each turn."""
        extractor, stores = self._ready(replace(chunk, sources={}))
        todo = {m: {key: source for key, source in chunk.sources.items() if key not in stores[m]} for m in stores}
        waiting = Counter(key for own in todo.values() for key in own)
        outcome = Outcome()
        extractor.decoders.soundprints = outcome.soundprints
        with contextlib.ExitStack() as stack:
            writers = {modality: stack.enter_context(ShardWriter(store)) for modality, store in stores.items()}
            results = extractor.features({modality: own for modality, own in todo.items() if own})
            for modality, key, result in stack.enter_context(contextlib.closing(results)):
                if isinstance(result, Absent) and not result.cause.is_lasting:
                    outcome.failures[key] = result
                else:
                    writers[modality].add(key, result)
                waiting[key] -= 1
                if not waiting[key]:
                    advance()
        outcome.mixed = extractor.decoders.take_mixed()
        return outcome

    def close(self) -> None:
        if self._held:
            self._held[1].decoders.close()
        self._held = None

    def _ready(self, kind: Chunk) -> tuple[Extractor, dict[Modality, Store]]:
        if self._held and self._held[0] == kind:
            for store in self._held[2].values():
                store.refresh()
        else:
            self.close()
            stores = {modality: Store(kind.features, own) for modality, own in kind.fingerprints.items()}
            self._held = kind, Extractor(kind.models, self._device, self._cores), stores
        return self._held[1:]


class _StoppedError(Exception):
    pass


class Devices:
    """Shares an extraction among this machine's devices."""

    def __init__(self, names: str) -> None:
        """`names` is one device, or several with commas between."""
        self._names = [name.strip() for name in names.split(",")]

    def describe(self) -> list[str]:
        return [describe_device(name) for name in self._names]

    def fastest_precision(self) -> str:
        return shared_precision({fastest_precision(choose_device(name)) for name in self._names})

    def fill(self, chunk: Chunk, advance: Callable[[int], object]) -> Outcome:
        if len(self._names) == 1:
            with contextlib.closing(Worker(self._names[0])) as worker:
                return worker.fill(chunk, lambda: advance(1))
        chunks: queue.SimpleQueue[Chunk | None] = queue.SimpleQueue()
        for part in [*chunk.divided(len(self._names)), *[None] * len(self._names)]:
            chunks.put(part)
        outcome, stop, lock = Outcome(), threading.Event(), threading.Lock()

        def step() -> None:
            if stop.is_set():
                raise _StoppedError
            with lock:
                advance(1)

        def work(name: str) -> None:
            with contextlib.closing(Worker(name, usable_cores() // len(self._names))) as worker:
                for part in iter(chunks.get, None):
                    found = worker.fill(part, step)
                    with lock:
                        outcome.add(found)

        with ThreadPoolExecutor(len(self._names)) as pool:
            try:
                for done in as_completed([pool.submit(work, name) for name in self._names]):
                    done.result()
            finally:
                stop.set()
        return outcome

    def close(self) -> None:
        """Nothing outlasts a chunk."""


def shared_precision(fastest: set[str]) -> str:
    """A modality has one precision, and float32 is the only one that no device has to emulate."""
    return fastest.pop() if len(fastest) == 1 else "float32"
