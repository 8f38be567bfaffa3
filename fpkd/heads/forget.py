"""`fpkd cache forget`: the cache's part of it, and finding the runs that must be refitted."""

import csv
from pathlib import Path

from fpkd.cache.folder import DEFAULT_CACHE
from fpkd.cache.maintenance.forget import Forgetting, Traces, forget
from fpkd.core.errors import FpkdError
from fpkd.core.spreadsheet import as_typed
from fpkd.heads.run import RUNS, TABLE, Run, folders_of_results, is_run


def cache_forget(
    cache: str | Path = DEFAULT_CACHE,
    *,
    speaker: str | None = None,
    dialogue: str | None = None,
    dataset: str | Path | None = None,
    runs: str | Path = RUNS,
    delete: bool = False,
) -> Forgetting:
    """Removes a speaker or a dialogue from the cache, and lists their runs. Deletes nothing unless told to."""
    return forget(cache, speaker, dialogue, dataset, runs, _runs_with, delete=delete)


def _runs_with(parent: Path, traces: Traces) -> list[Path]:
    return [folder for folder in folders_of_results(parent) if _has_traces(folder, traces)]


def _has_traces(folder: Path, traces: Traces) -> bool:
    try:
        if is_run(folder):
            record = Run.load(folder).record
            ids = {turn for fold in record.folds for turn in (*fold.train, *fold.dev, *fold.test)}
            known = (content.key for fold in record.folds for content in record.learned(fold))
            if not ids <= traces.untouched.get(record.dataset, ids) or not traces.short_keys.isdisjoint(known):
                return True
            if record.dataset in traces.namesakes:
                return False
        with (folder / TABLE).open(encoding="utf-8", newline="") as file:
            rows = csv.DictReader(file)
            return any(traces.subject.has(as_typed(row.get("speaker")), as_typed(row.get("dialogue"))) for row in rows)
    except (FpkdError, OSError, ValueError, csv.Error):  # it can't be ruled out
        return True
