"""`fpkd runs`: what has been fitted, and how it scored."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fpkd.core.errors import FpkdError
from fpkd.heads.run import RUNS, Run, folders_of_results, is_run
from fpkd.heads.settings import gather_settings

LISTED_APART = ("head", "modalities", "target", "task", "select", "seeds")


@dataclass(frozen=True)
class ListedRun:
    run: Path
    dataset: str
    encoders: str
    modalities: list[str]
    target: list[str]
    task: str
    head: str
    seeds: int
    settings: dict[str, Any]  # those that are not the defaults, and a head's own
    metric: str  # that dev was judged by
    dev: dict[str, Any]  # the run's overall scores
    test: dict[str, Any] | None


@dataclass(frozen=True)
class RunList:
    folder: Path
    runs: list[ListedRun]
    unreadable: dict[str, str]  # by folder, why


def runs(folder: str | Path = RUNS) -> RunList:
    """Those in `folder` and below, by name."""
    parent, found, unreadable = Path(folder).expanduser(), [], {}
    if not parent.is_dir():
        raise FpkdError(f"There is no folder {parent}. Run `fpkd fit` first, or name the folder that holds your runs.")
    for path in filter(is_run, folders_of_results(parent)):
        try:
            found.append(_listed(Run.load(path)))
        except FpkdError as error:
            unreadable[str(path)] = str(error)
    return RunList(parent, found, unreadable)


def _listed(run: Run) -> ListedRun:
    record, metrics, defaults = run.record, run.metrics(), gather_settings(None, {}).flat()

    def overall(split: str) -> dict[str, Any]:
        return {name: value for name, value in metrics.get(split, {}).items() if not isinstance(value, dict | list)}

    return ListedRun(
        run=run.folder,
        dataset=record.dataset,
        encoders=record.encoders,
        modalities=list(run.modalities),
        target=list(run.settings.target or ["label"]),
        task=run.task.KIND,
        head=run.settings.head,
        seeds=run.settings.seeds,
        settings={n: v for n, v in run.settings.flat().items() if v != defaults.get(n) and n not in LISTED_APART},
        metric=run.task.metric,
        dev=overall("dev"),
        test=overall("test") if metrics.get("test") else None,
    )
