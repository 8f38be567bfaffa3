"""The features of one modality under one fingerprint: a folder of immutable HDF5 shards."""

import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import NDArray

from fpkd.cache.features import Absent, Cause, Feature, digest
from fpkd.cache.files import published, write_json
from fpkd.errors import FpkdError

SHARD_SECONDS = 30  # the most work that a killed extraction loses
SHARD_BYTES = 64 * 2**20
HDF5_VERSION = ("v110", "v110")  # the oldest layout that has checksums on its own structure too

Fingerprint = Mapping[str, Any]  # everything but a turn's own input that decides its feature


def store_name(fingerprint: Fingerprint) -> str:
    return f"{fingerprint['modality']}-{digest(fingerprint)[:16]}"


class Store:
    def __init__(self, parent: Path, fingerprint: Fingerprint) -> None:
        self.fingerprint = fingerprint
        self.folder = parent / store_name(fingerprint)
        self.rows: dict[str, tuple[Path, int]] = {}
        self.absent: dict[str, Absent] = {}
        for path in sorted(self.folder.glob("[!.]*.h5")):
            self._take_in(path)

    def __contains__(self, key: str) -> bool:
        return key in self.rows or key in self.absent

    def read(self, keys: Sequence[str | None]) -> tuple[NDArray[np.float16], NDArray[np.bool_]]:
        """Values `[turns, parts, ...]` and a mask `[turns, parts]`, which is all false where a key is None."""
        by_shard: dict[Path, list[tuple[int, int]]] = defaultdict(list)
        for place, key in enumerate(keys):
            if key is None:
                continue
            if key not in self.rows:
                raise FpkdError(f"A shard is gone from {self.folder}. Run `fpkd extract` again to restore it.")
            path, row = self.rows[key]
            by_shard[path].append((place, row))

        values, mask = np.zeros((len(keys), 0), np.float16), np.zeros((len(keys), 0), np.bool_)
        for path, pairs in by_shard.items():
            places, rows = np.array(pairs).T
            first, stop = rows.min(), rows.max() + 1
            with _opened(path) as shard:
                if not values.size:
                    values = np.zeros((len(keys), *shard["features"].shape[1:]), np.float16)
                    mask = np.zeros(values.shape[:2], np.bool_)
                values[places] = shard["features"][first:stop][rows - first]
                mask[places] = shard["mask"][first:stop][rows - first]
        return values, mask

    def write(self, results: Mapping[str, Feature | Absent]) -> None:
        """Adds one shard."""
        features = {key: result for key, result in results.items() if isinstance(result, Feature)}
        absent = {key: result for key, result in results.items() if isinstance(result, Absent)}
        tables = {
            "keys": np.array(list(features), "S"),
            "features": np.array([feature.values for feature in features.values()]),
            "mask": np.array([np.ones(len(f.values), bool) if f.mask is None else f.mask for f in features.values()]),
            "absent": np.array([[key, a.cause, a.detail.encode()] for key, a in absent.items()], "S"),
        }
        if not (self.folder / "fingerprint.json").exists():
            write_json(self.folder / "fingerprint.json", self.fingerprint)
        path = self.folder / f"{uuid.uuid4().hex}.h5"
        with published(path) as temporary, h5py.File(temporary, "w", libver=HDF5_VERSION, locking=False) as shard:
            for name, table in tables.items():
                if len(table):
                    chunks = (1, *table.shape[1:]) if name == "features" else table.shape
                    shard.create_dataset(name, data=table, chunks=chunks, fletcher32=True)
        self._take_in(path)

    def _take_in(self, path: Path) -> None:
        with _opened(path) as shard:
            keys = shard["keys"][()].tolist() if "keys" in shard else []
            absent = shard["absent"][()].tolist() if "absent" in shard else []
        self.rows.update((key.decode(), (path, row)) for row, key in enumerate(keys))
        self.absent.update((key.decode(), Absent(Cause(cause.decode()), why.decode())) for key, cause, why in absent)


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
        if isinstance(result, Feature) and not np.isfinite(result.values).all():
            result = Absent(Cause.NOT_FINITE, "try --precision float32")
        self._held[key] = result
        self._bytes += result.values.nbytes if isinstance(result, Feature) else 0
        if self._bytes >= SHARD_BYTES or time.monotonic() - self._began >= SHARD_SECONDS:
            self._flush()

    def _begin(self) -> None:
        self._held: dict[str, Feature | Absent] = {}
        self._bytes = 0
        self._began = time.monotonic()

    def _flush(self) -> None:
        held = self._held
        self._begin()
        if held:
            self._store.write(held)


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r", locking=False) as shard:
            yield shard
    except (OSError, KeyError, RuntimeError) as error:
        raise FpkdError(
            f"Can't read the shard {path}: {error}\nIf it is damaged, delete it and run `fpkd extract` again."
        ) from error
