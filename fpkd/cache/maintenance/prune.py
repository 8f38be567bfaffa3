"""`fpkd cache prune`: delete the features that no extraction uses."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fpkd.cache.folder import DEFAULT_CACHE, Cache
from fpkd.cache.maintenance.deletion import Deletion, Removal, partial_files, read_indexes
from fpkd.cache.store import store_name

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
    deletion, notices = Deletion(folder), []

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
        deletion.add_shards(shards, used.get)
        deletion.add_transcripts(indexes.values())
    is_idle = not any(index.command for index in indexes.values())
    for path in partials:
        with suppress(FileNotFoundError):
            if is_idle or time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                deletion.add_files([path])

    if delete:
        deletion.run()
    notices += [f"Left alone, as it lies behind a link: {path}" for path in deletion.links]
    return Pruning(delete, deletion.removals, notices)
