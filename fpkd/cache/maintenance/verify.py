"""`fpkd cache verify`: read every byte of the indexes and shards."""

from dataclasses import dataclass, field
from pathlib import Path

from fpkd.cache.folder import DEFAULT_CACHE, Cache
from fpkd.cache.index import DamagedIndexError, Index
from fpkd.cache.shards import DamagedShardError, check_shard
from fpkd.core.errors import IncompleteError
from fpkd.core.log import Log, counted


@dataclass
class Verification:
    cache: Path
    indexes: int
    shards: int
    faults: dict[str, str] = field(default_factory=dict)  # by file
    unfinished: list[str] = field(default_factory=list)  # as options that name each


def cache_verify(cache: str | Path = DEFAULT_CACHE, *, quiet: bool = False) -> Verification:
    """Raises an error whose `result` names the faults, if there are any. Damaged shards are marked for `extract`."""
    folder = Cache(cache)
    indexes, shards = [folder.index_path(*names) for names in folder.extractions()], folder.shards()
    result = Verification(folder.folder, len(indexes), len(shards), unfinished=folder.unfinished())
    with Log(quiet=quiet).progress("shards", len(shards), "shard", wait=2) as bar:
        for shard in shards:
            try:
                check_shard(shard)
            except DamagedShardError:
                result.faults[str(shard)] = "damaged"
            except FileNotFoundError:  # replaced meanwhile; the indexes tell if anything went with it
                pass
            bar.update()
    for path in indexes:
        if fault := _fault(path, folder):
            result.faults[str(path)] = fault
    if result.faults:
        raise IncompleteError(
            f"The cache {result.cache} has {counted(len(result.faults), 'fault')}, the first in "
            f"{next(iter(result.faults))}.\nRun `fpkd extract` again, which recomputes only what was lost.",
            result,
        )
    return result


def _fault(path: Path, cache: Cache) -> str:
    try:
        index = Index.read(path)
    except DamagedIndexError:
        return "damaged"
    lost = {m: len(column.lost(cache.store(column.fingerprint).rows)) for m, column in index.columns.items()}
    return ", ".join(f"no shard has the {m} of {counted(count, 'turn')}" for m, count in lost.items() if count)
