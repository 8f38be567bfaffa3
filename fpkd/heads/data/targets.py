"""Reading what is to be predicted from an extraction's turns."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fpkd.cache.reading import Extraction
from fpkd.core.errors import FpkdError
from fpkd.core.labels import not_classes
from fpkd.core.log import Log, counted
from fpkd.core.turns import Turn
from fpkd.heads.data.labels import Columns, Labels, Truth, check_label_map, relabel
from fpkd.heads.settings import FitSettings
from fpkd.heads.tasks import TASKS, task_of
from fpkd.heads.tasks.task import Task


class Target(NamedTuple):
    task: Task
    truth: Truth
    turns: list[Turn]  # each with its truth as its label
    left_out: dict[str, int]  # by the label map


def read_target(extraction: Extraction, settings: FitSettings, log: Log) -> Target:
    columns, is_told = (
        Columns.of(extraction.index, settings.target, settings.missing),
        "task" in settings.model_fields_set,
    )
    kind = TASKS[task_of(columns) if settings.target and not is_told else settings.task]
    given = kind.read(columns, log.notice)
    if not given.is_labelled.any():
        raise FpkdError(
            "No turn has a label, so there is nothing to train on. Name a column with --target, or add a label column "
            "and extract again."
        )
    check_label_map(settings.label_map, given.names, names_by_dataset(kind, given, extraction))
    labels, left_out = mapped_labels(kind, given, [settings.label_map], extraction)
    report_left_out(left_out, log)
    task = kind.checked(labels, settings.select, settings.micro_without)
    turns = labelled_turns(task, extraction.turns, labels)
    if settings.target:
        log.notice(f"Predicting {', '.join(settings.target)} as {task.KIND}.")
    elif not is_told and (problem := not_classes(Counter(turn.label for turn in turns if turn.label))):
        raise FpkdError(f"Can't train on {extraction.index.dataset}: {problem}")
    if len(extraction.parts) > 1:
        _describe_unshared(names_by_dataset(kind, labels, extraction), log)
        task.compare_datasets({name: labels.truth[p.turns] for name, p in extraction.parts.items()}, log.notice)
    return Target(task, labels.truth, turns, left_out)


def mapped_labels(
    kind: type[Task], labels: Labels, maps: Iterable[Mapping[str, str]], extraction: Extraction
) -> tuple[Labels, dict[str, int]]:
    """After each of the label maps in turn, and the number of turns with each name that they ignore."""
    datasets, left_out = {name: part.turns for name, part in extraction.parts.items()}, Counter[str]()
    for mapping in filter(None, maps):
        (names, truth), ignored = relabel(labels, kind.has(labels.truth), mapping, datasets)
        labels = Labels(names, kind.tidied(truth))
        left_out.update(ignored)
    return labels, dict(left_out)


def labelled_turns(task: Task, turns: Sequence[Turn], labels: Labels) -> list[Turn]:
    written = iter(task.written(labels.truth[labels.is_labelled]))
    own = [next(written) if is_labelled else None for is_labelled in labels.is_labelled.tolist()]
    return [turn if turn.label == label else replace(turn, label=label) for turn, label in zip(turns, own, strict=True)]


def report_left_out(left_out: Mapping[str, int], log: Log) -> None:
    if left_out:
        classes = ", ".join(f"{name} {count:,}" for name, count in left_out.items())
        log.notice(f"The label map leaves out {counted(sum(left_out.values()), 'turn')}: {classes}.")


def names_by_dataset(kind: type[Task], labels: Labels, extraction: Extraction) -> dict[str, list[str]]:
    return {
        dataset: list(itertools.compress(labels.names, kind.has(labels.truth[part.turns]).any(0)))
        for dataset, part in extraction.parts.items()
    }


def _describe_unshared(names: Mapping[str, list[str]], log: Log) -> None:
    """Corpora call the same emotion happy and happiness."""
    counts = Counter(name for own in names.values() for name in own)
    only = {dataset: ", ".join(name for name in own if counts[name] == 1) for dataset, own in names.items()}
    if found := "; ".join(f"{own} in {dataset}" for dataset, own in only.items() if own):
        log.notice(f"In one dataset only: {found}. Merge those that mean the same with --label-map.")
