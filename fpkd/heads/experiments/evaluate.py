"""`fpkd evaluate`: score a trained run on a cached data set."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpkd.cache.folder import DEFAULT_CACHE, Cache
from fpkd.cache.joined import Datasets, Joined, listed
from fpkd.cache.reading import Extraction
from fpkd.core.devices import choose_device, describe_device
from fpkd.core.errors import FpkdError, require_choice
from fpkd.core.log import Log
from fpkd.core.modalities import IMPORTED, Modality
from fpkd.heads.data.labels import IGNORE, Columns, Labels, check_label_map, mapped
from fpkd.heads.data.targets import labelled_turns, mapped_labels, names_by_dataset, report_left_out
from fpkd.heads.experiments.unseen import choose_turns
from fpkd.heads.fit import score_within
from fpkd.heads.run import Role, Run, new_folder, write_metrics, write_predictions
from fpkd.heads.settings import FitSettings, gather_settings
from fpkd.heads.tasks.task import Scores, Task


@dataclass(frozen=True)
class Evaluation:
    run: str
    dataset: str
    turns: str  # which were scored
    modalities: list[Modality]
    seeds: int
    metric: str  # that the run's dev was judged by
    left_out: dict[str, int]  # by the label map
    copies: int  # turns that were not scored, as every head had learned from them
    test: Scores
    datasets: dict[str, Scores]  # where several were joined
    out: Path | None
    notices: list[str]


def evaluate(
    run: str | Path,
    dataset: Datasets,
    *,
    encoders: str | Path | None = None,
    cache: str | Path = DEFAULT_CACHE,
    split: str | None = None,
    modalities: str | Iterable[str] | None = None,
    target: str | Iterable[str] | None = None,
    label_map: str | Mapping[str, Any] | Sequence[str] | None = None,
    micro_without: str | Iterable[str] | None = None,
    out: str | Path | None = None,
    device: str = "auto",
    quiet: bool = False,
) -> Evaluation:
    """Scores `split`: by default the test split, or all turns where there is none. A seed averages its folds' heads."""
    asked = gather_settings(None, {"target": target, "label_map": label_map, "micro_without": micro_without})
    fitted, log = Run.load(run, str(choose_device(device))), Log(quiet=quiet)
    log.notice(describe_device(device))
    each = [_open(Cache(cache), name, encoders, fitted) for name in listed(dataset)]
    is_joined = len(each) > 1 or each[0].index.dataset in fitted.record.datasets  # as the run knows its turns' ids
    extraction = Joined(each, fitted.chosen(modalities)) if is_joined else each[0]
    index, present = extraction.index, _present(extraction, fitted, modalities, log)
    for own in each:
        own.index.require_current(present)

    kind, maps = type(fitted.task), [fitted.settings.label_map, asked.label_map]
    given = kind.read(Columns.of(index, asked.target or fitted.settings.target, fitted.settings.missing), log.notice)
    _require_labels(given, index.dataset)
    check_label_map(
        asked.label_map, list(dict.fromkeys([*given.names, *fitted.classes])), names_by_dataset(kind, given, extraction)
    )
    description, by_fold, copies = choose_turns(extraction, given.is_labelled, fitted.record, split, log)
    chosen = np.unique(np.concatenate(by_fold))
    is_chosen = np.isin(np.arange(len(index.turns)), chosen)[:, None]
    found, left_out = mapped_labels(
        kind, given._replace(truth=np.where(is_chosen, given.truth, np.nan)), maps, extraction
    )
    report_left_out(left_out, log)
    task, members = _mapped_task(fitted.task, asked)
    labels = _in_names_of(task, found, index.dataset)
    turns, truth, scored = labelled_turns(task, index.turns, labels), labels.truth, np.flatnonzero(labels.is_labelled)

    outputs = fitted.predict(turns, extraction, dict(enumerate(by_fold, 1)), modalities=present).by_seed
    by_seed = fitted.task.merged(outputs, members)
    within = {n: score_within(task, truth, p.turns, scored, by_seed[:, scored]) for n, p in extraction.parts.items()}
    result = Evaluation(
        run=str(run),
        dataset=index.dataset,
        turns=description,
        modalities=list(present),
        seeds=len(by_seed),
        metric=task.metric,
        left_out=left_out,
        copies=copies,
        test=task.score(truth[scored], by_seed[:, scored]),
        datasets={name: scores for name, scores in within.items() if scores and len(each) > 1},
        out=Path(out).expanduser() if out else None,
        notices=log.notices,
    )
    if result.out:
        with new_folder(result.out, "evaluation") as folder:
            roles = dict.fromkeys(chosen.tolist(), Role("test", None))
            write_predictions(folder, task, turns, truth, roles, by_seed, present)
            write_metrics(folder, result)
    return result


def _mapped_task(task: Task, asked: FitSettings) -> tuple[Task, list[list[int]]]:
    """The label map applies to the run's names as well as the data's. With the places that each new name stands for."""
    members: dict[str, list[int]] = {}
    for place, old in enumerate(task.names):
        if new := mapped(old, asked.label_map):
            members.setdefault(new, []).append(place)
    if not members:
        raise FpkdError("The label map ignores everything that the run predicts.")
    for name in asked.micro_without:
        require_choice(f"{task.PART} in --micro-without", name, members)
    without = asked.micro_without or tuple(filter(None, (mapped(old, asked.label_map) for old in task.micro_without)))
    return replace(task, names=list(members), micro_without=without), list(members.values())


def _open(cache: Cache, dataset: str | Path | None, encoders: str | Path | None, run: Run) -> Extraction:
    """Of several extractions of the dataset, the one with the run's encoders' name."""
    if encoders is None and cache.matching(dataset, run.record.encoders):
        encoders = run.record.encoders
    return Extraction(cache, cache.find(dataset, encoders))


def _present(
    extraction: Extraction, run: Run, asked: str | Iterable[str] | None, log: Log
) -> dict[Modality, NDArray[np.bool_]]:
    """The run's modalities that the dataset has, and which turns have each."""
    dataset, chosen, present = extraction.index.dataset, run.chosen(asked), {}
    for modality in chosen:
        if not (asked or modality in extraction.modalities):
            continue
        if difference := run.record.features[modality].difference(extraction.column(modality)):
            name, ours, theirs = difference
            advice = f"Extract {dataset} with the run's encoders ({run.record.encoders})"
            if run.record.features[modality].input == IMPORTED:
                advice = "Import features with the run's shape, and its columns in the same order"
            raise FpkdError(
                f"The {modality} features of {dataset} come from other encoders than the run's: {name} is "
                f"{theirs} there, and {ours} in the run.\n{advice}."
            )
        if (has := extraction.present(modality)).any():
            present[modality] = has
    if not present:
        raise FpkdError(f"The run needs {' or '.join(chosen)}, and {dataset} has no such features.")
    if absent := [modality for modality in chosen if modality not in present]:
        log.notice(f"{dataset} has no {' or '.join(absent)}, so the run predicts without.")
    return present


def _in_names_of(task: Task, labels: Labels, dataset: str) -> Labels:
    """With a column for each of the task's names. The data may have no others."""
    _require_labels(labels, dataset)
    counts = dict(zip(labels.names, task.has(labels.truth).sum(0).tolist(), strict=True))
    if unknown := {name: count for name, count in counts.items() if count and name not in task.names}:
        raise FpkdError(
            f"The run never learned these {task.KIND} of {dataset}: "
            f"{', '.join(f'{name} ({count:,})' for name, count in unknown.items())}. "
            f"It knows {', '.join(task.names)}.\n"
            f'Say what to do with each, as in --label-map "{",".join(f"{name}={IGNORE}" for name in unknown)}", '
            f"with a {task.PART} that it knows in place of {IGNORE} where one fits."
        )
    columns, unknown_column = dict(zip(labels.names, labels.truth.T, strict=True)), np.full(len(labels.truth), np.nan)
    truth = np.stack([columns.get(name, unknown_column) for name in task.names], axis=1, dtype=np.float32)
    return Labels(task.names, task.tidied(truth))


def _require_labels(labels: Labels, dataset: str) -> None:
    if not labels.is_labelled.any():
        raise FpkdError(f"{dataset} has no labelled turn to score there. Check --split, --target and --label-map.")
