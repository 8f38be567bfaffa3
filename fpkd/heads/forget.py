"""`fpkd cache forget`: the cache's part of it, and finding the runs that must be refitted."""

import csv
from pathlib import Path

from fpkd.cache.folder import DEFAULT_CACHE
from fpkd.cache.maintenance.forget import Forgetting, Traces, forget
from fpkd.core.errors import FpkdError
from fpkd.core.spreadsheet import as_typed
from fpkd.core.turns import DATASET_COLUMN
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
            prefixes = {name: f"{name}/" for name in record.datasets} or {record.dataset: ""}
            for dataset, prefix in prefixes.items():
                own = {turn.removeprefix(prefix) for turn in ids if turn.startswith(prefix)}
                if not own <= traces.untouched.get(dataset, own):
                    return True
            if not traces.short_keys.isdisjoint(known):
                return True
            if traces.namesakes.issuperset(prefixes):
                return False
        with (folder / TABLE).open(encoding="utf-8", newline="") as file:
            return any(_is_theirs(row, traces) for row in csv.DictReader(file))
    except (FpkdError, OSError, ValueError, csv.Error):  # it can't be ruled out
        return True


def _is_theirs(row: dict[str, str], traces: Traces) -> bool:
    dataset = as_typed(row.get(DATASET_COLUMN))
    speaker, dialogue = (as_typed(row.get(column)) for column in ("speaker", "dialogue"))
    if not dialogue.startswith(prefix := f"{dataset}/"):
        return traces.subject.has(speaker, dialogue)
    is_named = traces.subject.has(speaker.removeprefix(prefix), dialogue.removeprefix(prefix))
    return is_named and dataset not in traces.namesakes
