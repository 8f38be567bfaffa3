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
from fpkd.core.copies import Content, Seen
from fpkd.core.devices import choose_device, describe_device
from fpkd.core.errors import FpkdError, require_choice
from fpkd.core.files import digest
from fpkd.core.log import Log, counted
from fpkd.core.modalities import IMPORTED, Modality
from fpkd.core.turns import SPLITS, Indices
from fpkd.heads.data.labels import IGNORE, Columns, Labels, check_label_map, mapped
from fpkd.heads.data.targets import labelled_turns, mapped_labels, names_by_dataset, report_left_out
from fpkd.heads.fit import score_within
from fpkd.heads.record import FoldRecord, Record
from fpkd.heads.run import Role, Run, new_folder, write_metrics, write_predictions
from fpkd.heads.settings import FitSettings, gather_settings
from fpkd.heads.tasks.task import Scores, Task

OWN_TEST = "the run's own test turns"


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
    description, by_fold, copies = _choose_turns(extraction, given.is_labelled, fitted.record, split, log)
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


def _choose_turns(
    extraction: Extraction, is_labelled: NDArray[np.bool_], run: Record, split: str | None, log: Log
) -> tuple[str, list[Indices], int]:
    """What they are, those that each fold's heads predict, and how many are left out as every head has seen them."""
    index, contents, parts = extraction.index, extraction.contents(), extraction.parts
    is_own = parts.keys() <= {run.dataset, *run.datasets} and bool(run.datasets) == isinstance(extraction, Joined)
    if split is None and is_own and (own := _unchanged_test(extraction, run, contents)):
        return OWN_TEST, own, 0
    asked, split = split, split or ("test" if any(turn.split == "test" for turn in index.turns) else "all")
    require_choice("split", split, [*SPLITS, "all"])
    if split != "all" and not any(turn.split for turn in index.turns):
        raise FpkdError(f"{index.dataset} has no splits of its own, so there is no {split} split. Leave --split out.")
    description = "all turns" if split == "all" else f"the {split} split"
    chosen = [number for number, turn in enumerate(index.turns) if split in ("all", turn.split)]
    if asked is None and split == "test":  # a joined dataset with no test split is scored whole, as it would be alone
        whole = [part.turns for part in parts.values() if all(turn.split != "test" for turn in part.index.turns)]
        chosen = sorted(chosen + [number for turns in whole for number in turns.tolist()])
    tested = {run.contents[turn].key for fold in run.folds for turn in fold.test} - {""} if run.contents else set()
    if asked is None and is_own and (same := [n for n, content in enumerate(contents) if content.key in tested]):
        description, chosen = f"{OWN_TEST}, found by their content", same
    # A benchmark's official test turns stay, unless the run has trained on that split.
    ids = {index.turns[number].id for number in chosen}
    is_benchmark = index.source.kind != "manifest" and not run.datasets
    is_official = is_own and is_benchmark and not any(ids.intersection([*f.train, *f.dev]) for f in run.folds)

    is_learned = [name in (run.dataset, *run.datasets) for name, part in parts.items() for _ in part.turns]

    def unseen(fold: FoldRecord) -> Indices:
        seen = Seen(() if is_official else run.learned(fold))
        # In the run's own data, even a short phrase with the same prompt may be the very turn that it trained on.
        return np.array(
            [n for n in chosen if not (contents[n] in seen or (is_learned[n] and contents[n].key in seen.keys))],
            np.intp,
        )

    by_fold = list(map(unseen, run.folds))
    copies = int(is_labelled[np.setdiff1d(chosen, np.concatenate(by_fold)).astype(np.intp)].sum())
    if copies and is_own and asked in ("train", "dev"):
        log.notice(f"As asked, this scores {counted(copies, 'turn')} that the run learned from, which flatters it.")
        return description, [np.array(chosen, np.intp)] * len(run.folds), 0
    if copies == is_labelled[chosen].sum() > 0:
        raise FpkdError(
            f"The run has learned from every labelled turn there ({description} of {index.dataset}), "
            "so none can be scored."
        )
    if copies:
        log.notice(f"Left out of the score, as the run learned from them or from copies: {counted(copies, 'turn')}.")
    return description, by_fold, copies


def _unchanged_test(extraction: Extraction, run: Record, contents: list[Content]) -> list[Indices] | None:
    """Each fold's test turns in these datasets, if their ids still stand for the same turns."""
    index, places = extraction.index, {turn.id: place for place, turn in enumerate(extraction.turns)}
    others = tuple(f"{name}/" for name in run.datasets if name not in extraction.parts)
    tests = [[turn for turn in fold.test if not turn.startswith(others)] for fold in run.folds]
    if not (any(tests) and all(places.keys() >= set(test) for test in tests)):
        return None
    if run.contents:
        is_same = all(contents[places[turn]].key == run.contents[turn].key for test in tests for turn in test)
    else:
        is_same = any(m in index.columns and digest(index.columns[m].keys) == f.keys for m, f in run.features.items())
    return [np.array([places[turn] for turn in test], np.intp) for test in tests] if is_same else None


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
