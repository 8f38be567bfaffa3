"""The features of one fingerprint: a folder of immutable HDF5 shards."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fpkd.cache.memo import stamp_of
from fpkd.cache.shards import DamagedShardError, read_contents, read_rows, rewrite_shard, shards_in, write_shard
from fpkd.core.errors import FpkdError
from fpkd.core.features import Absent, Feature, Values
from fpkd.core.files import digest, write_json

SHARD_SECONDS = 30  # the most work that a killed extraction loses
SHARD_BYTES = 64 * 2**20
FINGERPRINT_FILE = "fingerprint.json"

Fingerprint = Mapping[str, Any]  # everything but a turn's own input that decides its feature


def store_name(fingerprint: Fingerprint) -> str:
    return f"{fingerprint['modality']}-{digest(fingerprint)[:16]}"


class Store:
    """Any number of processes may read and add to one store at once."""

    def __init__(self, parent: Path, fingerprint: Fingerprint) -> None:
        self.fingerprint = fingerprint
        self.folder = parent / store_name(fingerprint)
        self.rows: dict[str, tuple[Path, int]] = {}
        self.absent: dict[str, Absent] = {}
        self._shards: dict[Path, DamagedShardError | None] = {}
        self._stamps: dict[Path, str] = {}
        self.refresh()

    @property
    def stamps(self) -> list[str]:
        """Of its shards in order of name, as each was when it was listed."""
        return [self._stamps[path] for path in sorted(self._shards)]

    def __contains__(self, key: str) -> bool:
        return key in self.rows or key in self.absent

    def refresh(self) -> None:
        """Catches up with the shards that other processes have added or replaced."""
        paths = shards_in(self.folder)
        if self._shards.keys() - paths:
            self.rows, self.absent, self._shards = {}, {}, {}
        try:
            for path in paths:
                if path not in self._shards:
                    self._take_in(path)
        except FileNotFoundError:
            if path.is_symlink():
                raise
            self.refresh()

    def read(self, keys: Sequence[str | None]) -> tuple[Values, NDArray[np.bool_]]:
        """Values `[turns, parts, ...]` and a mask `[turns, parts]`, which is all false where a key is None."""
        try:
            return self._read(keys)
        except FileNotFoundError:  # a shard was replaced, as by `fpkd cache prune`
            self.refresh()
            return self._read(keys)

    def write(self, results: Mapping[str, Feature | Absent]) -> None:
        """Adds one shard."""
        if not (self.folder / FINGERPRINT_FILE).exists():
            write_json(self.folder / FINGERPRINT_FILE, self.fingerprint)
        self._take_in(write_shard(self.folder, results))

    def discard(self, keys: Collection[str]) -> None:
        for path in shards_in(self.folder):
            contents = read_contents(path)
            if any(key in keys for key in (*contents.keys, *contents.absent)):
                rewrite_shard(path, keys)
        self.refresh()

    def _read(self, keys: Sequence[str | None]) -> tuple[Values, NDArray[np.bool_]]:
        if self.rows and not any(keys):  # any feature gives the shape
            padded = self._read([next(iter(self.rows)), *keys])
            return padded[0][1:], padded[1][1:]
        by_shard: dict[Path, list[tuple[int, int]]] = defaultdict(list)
        for place, key in enumerate(keys):
            if key is None:
                continue
            if key not in self.rows:
                gone = FpkdError(f"A shard is gone from {self.folder}. Run `fpkd extract` again to restore it.")
                raise next(filter(None, self._shards.values()), gone)
            path, row = self.rows[key]
            by_shard[path].append((row, place))

        values: Values = np.zeros((len(keys), 0), np.float16)
        mask = np.zeros(values.shape, np.bool_)
        for path, pairs in by_shard.items():
            rows, places = np.array(sorted(pairs)).T
            for run, run_values, run_mask in read_rows(path, rows):
                if not values.size:
                    values = np.zeros((len(keys), *run_values.shape[1:]), run_values.dtype)
                    mask = np.zeros(values.shape[:2], np.bool_)
                values[places[run]], mask[places[run]] = run_values, run_mask
        return values, mask

    def _take_in(self, path: Path) -> None:
        self._stamps[path] = stamp_of(path)
        try:
            keys, absent = read_contents(path)
        except DamagedShardError as error:  # it matters only to those who need its keys
            self._shards[path] = error
            return
        self._shards[path] = None
        self.rows.update((key, (path, row)) for row, key in enumerate(keys))
        self.absent |= absent


class ShardWriter:
    """Gathers results into shards. What it holds is written on the way out, also after an error or Ctrl-C."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._begin()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._flush()

    def add(self, key: str, result: Feature | Absent) -> None:
        self._held[key] = result
        self._bytes += result.values.nbytes if isinstance(result, Feature) else 0
        if self._bytes >= SHARD_BYTES or time.monotonic() - self._began >= SHARD_SECONDS:
            self._flush()

    def _begin(self) -> None:
        self._held: dict[str, Feature | Absent] = {}
        self._bytes = 0
        self._began = time.monotonic()

    def _flush(self) -> None:
        if self._held:
            self._store.write(self._held)
        self._begin()
