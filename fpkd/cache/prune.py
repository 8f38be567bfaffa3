"""`fpkd cache prune`: delete the features that no extraction uses."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fpkd.cache.folder import DEFAULT_CACHE, Cache
from fpkd.cache.store import store_name
from fpkd.cache.sweep import Removal, Sweep, partial_files, read_indexes

ABANDONED_SECONDS = 3600  # after which a partial file is no running extraction's


@dataclass
class Pruning:
    deleted: bool  # false for a preview
    removals: dict[str, Removal]  # by folder
    notices: list[str]


def cache_prune(cache: str | Path = DEFAULT_CACHE, *, delete: bool = False) -> Pruning:
    """Deletes nothing unless told to. What an unfinished extraction has done or will reuse stays."""
    folder = Cache(cache)
    # Listed before the drafts are read, so that whatever a later extraction writes is not among them.
    shards, partials = folder.shards(), partial_files(folder)
    indexes = read_indexes(folder)
    sweep, notices = Sweep(folder), []

    used: dict[str, set[str]] = {}
    for index in indexes.values():
        for column in index.columns.values():
            used.setdefault(store_name(column.fingerprint), set()).update(filter(None, column.keys))
    if unplanned := [path for path, index in indexes.items() if not index.turns]:
        notices.append(
            "Every feature is kept, because an unfinished extraction has not yet chosen which to reuse. "
            f"Complete it, or give it up by deleting {unplanned[0]}"
        )
    else:
        sweep.add_shards(shards, used.get)
        sweep.add_transcripts(indexes.values())
    is_idle = not any(index.command for index in indexes.values())
    for path in partials:
        with suppress(FileNotFoundError):
            if is_idle or time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                sweep.add_files([path])

    if delete:
        sweep.run()
    notices += [f"Left alone, as it lies behind a link: {path}" for path in sweep.links]
    return Pruning(delete, sweep.removals, notices)
