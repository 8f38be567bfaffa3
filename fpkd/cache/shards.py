"""One shard: an HDF5 file that is never changed, and whose name ends with the hash of its content."""

import io
import re
import uuid
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import xxhash
from numpy.typing import NDArray

from fpkd.core.errors import FpkdError
from fpkd.core.features import Absent, Cause, Feature, Values
from fpkd.core.files import content_hash, published

HDF5_VERSION = ("v110", "v110")  # the oldest layout that has checksums on its own structure too
NAME = re.compile(r"[0-9a-f]{32}-[0-9a-f]{32}\.h5")  # random, then the hash
MARK = ".damaged"  # an empty file beside a shard, which tells the next extraction to mend it


class DamagedShardError(FpkdError):
    """The file can be read, and its content is not what was written."""


class Contents(NamedTuple):
    keys: list[str]  # of the features, by row
    absent: dict[str, Absent]


def shards_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.h5") if NAME.fullmatch(path.name))


def write_shard(folder: Path, results: Mapping[str, Feature | Absent]) -> Path:
    features = {key: result for key, result in results.items() if isinstance(result, Feature)}
    absent = {key: result for key, result in results.items() if isinstance(result, Absent)}
    tables = {
        "keys": np.array(list(features), "S"),
        "features": np.array([feature.values for feature in features.values()]),
        "mask": np.array([feature.full_mask for feature in features.values()]),
        "absent": np.array([[key, a.cause, a.detail.encode()] for key, a in absent.items()], "S"),
    }
    image = io.BytesIO()  # HDF5 never meets a full disk, after which it can't close its file
    with h5py.File(image, "w", libver=HDF5_VERSION) as shard:
        for name, table in tables.items():
            if len(table):
                chunks = (1, *table.shape[1:]) if name == "features" else table.shape
                shard.create_dataset(name, data=table, chunks=chunks, fletcher32=True)
    path = folder / f"{uuid.uuid4().hex}-{xxhash.xxh3_128_hexdigest(image.getbuffer())}.h5"
    with published(path) as temporary:
        temporary.write_bytes(image.getbuffer())
    return path


def read_contents(path: Path) -> Contents:
    with _opened(path) as shard:
        keys = shard["keys"][()].tolist() if "keys" in shard else []
        absent = shard["absent"][()].tolist() if "absent" in shard else []
    return Contents(
        [key.decode() for key in keys],
        {key.decode(): Absent(Cause(cause.decode()), detail.decode()) for key, cause, detail in absent},
    )


def read_rows(path: Path, rows: NDArray[np.intp]) -> Iterator[tuple[slice, Values, NDArray[np.bool_]]]:
    """Reads no other features. Gives each run of consecutive rows: its places in `rows`, its values and its mask."""
    ends = [*(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)]
    with _opened(path) as shard:
        features, mask = shard["features"], shard["mask"][()]
        for begin, end in zip([0, *ends], ends, strict=False):
            run = slice(int(rows[begin]), int(rows[end - 1]) + 1)
            yield slice(begin, end), features[run], mask[run]


def check_shard(path: Path) -> None:
    """Reads every byte, and raises `DamagedShardError` if one is wrong."""
    if not path.stem.endswith(content_hash(path)):
        raise _damaged(path, "its checksum is wrong")


def rewrite_shard(path: Path, without: Container[str] = ()) -> None:
    """Replaces a shard by one that lacks those keys, and any feature that can't be read."""
    kept: dict[str, Feature | Absent] = {}
    with suppress(DamagedShardError):
        keys, absent = read_contents(path)
        kept |= {key: why for key, why in absent.items() if key not in without}
        with _opened(path) as shard:
            features, masks = shard["features"], shard["mask"][()]
            for row, key in enumerate(keys):
                if key not in without:
                    with suppress(DamagedShardError), _noticing_damage(path):
                        kept[key] = Feature(features[row], masks[row])
    if kept:
        write_shard(path.parent, kept)
    path.unlink(missing_ok=True)
    path.with_suffix(MARK).unlink(missing_ok=True)


def mend_shard(path: Path) -> bool:
    """Whether a marked shard was damaged. It may since have been restored from a copy, or mended by another process."""
    with suppress(FileNotFoundError):
        try:
            check_shard(path)
        except DamagedShardError:
            rewrite_shard(path)
            return True
    path.with_suffix(MARK).unlink(missing_ok=True)
    return False


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    with _noticing_damage(path), h5py.File(path, "r", locking=False, rdcc_nbytes=0, rdcc_nslots=1) as shard:
        yield shard


@contextmanager
def _noticing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, RuntimeError) as error:
        if getattr(error, "errno", None):  # the system's, such as a network disk's, which says nothing of the content
            raise
        raise _damaged(path, str(error)) from error


def _damaged(path: Path, reason: str) -> DamagedShardError:
    advice = "Run `fpkd extract` again"
    try:
        path.with_suffix(MARK).touch()
    except OSError:
        advice = "Where the cache can be written, run `fpkd cache verify` and then `fpkd extract`"
    return DamagedShardError(f"The shard {path} is damaged: {reason}.\n{advice}, which recomputes only what was lost.")
