"""`fpkd evaluate`: score a trained run on a cached data set."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fpkd.cache.folder import DEFAULT_CACHE, Cache
from fpkd.cache.index import Index
from fpkd.cache.reading import Extraction
from fpkd.core.copies import Content, Seen
from fpkd.core.devices import choose_device, describe_device
from fpkd.core.errors import FpkdError, require_choice
from fpkd.core.files import digest
from fpkd.core.log import Log, counted
from fpkd.core.modalities import IMPORTED, Modality
from fpkd.core.turns import SPLITS, Indices, Turn, label_numbers
from fpkd.heads.data.dataset import report_left_out
from fpkd.heads.data.labels import IGNORE, mapped, relabel
from fpkd.heads.record import FoldRecord, Record
from fpkd.heads.run import Role, Run, new_folder, write_metrics, write_predictions
from fpkd.heads.scoring.metrics import Scores, score
from fpkd.heads.settings import gather_settings

OWN_TEST = "the run's own test turns"


@dataclass(frozen=True)
class Evaluation:
    run: str
    dataset: str
    turns: str  # which were scored
    modalities: list[Modality]
    seeds: int
    left_out: dict[str, int]  # by the label map
    copies: int  # turns that were not scored, as every head had learned from them
    test: Scores
    out: Path | None
    notices: list[str]


def evaluate(
    run: str | Path,
    dataset: str | Path,
    *,
    encoders: str | Path | None = None,
    cache: str | Path = DEFAULT_CACHE,
    split: str | None = None,
    modalities: str | Iterable[str] | None = None,
    label_map: str | Mapping[str, str] | None = None,
    out: str | Path | None = None,
    device: str = "auto",
    quiet: bool = False,
) -> Evaluation:
    """Scores `split`: by default the test split, or all turns where there is none. A seed averages its folds' heads."""
    asked = gather_settings(None, {"label_map": label_map}).label_map
    fitted, log = Run.load(run, str(choose_device(device))), Log(quiet=quiet)
    log.notice(describe_device(device))
    extraction = _open(Cache(cache), dataset, encoders, fitted)
    index = extraction.index
    present = _present(extraction, fitted, modalities, log)
    index.require_current(present)

    # The run's own map comes first. The one given here then applies to the data's classes and to the run's alike.
    for name in asked:
        require_choice("class in the label map", name, list(dict.fromkeys([*extraction.classes, *fitted.classes])))
    mapping = {name: mapped(mapped(name, fitted.settings.label_map), asked) or IGNORE for name in extraction.classes}
    turns, classes = relabel(index.turns, extraction.classes, mapping).turns, relabel([], fitted.classes, asked).classes
    merge = np.array([[mapped(old, asked) == new for new in classes] for old in fitted.classes], np.float32)

    description, by_fold, copies = _choose_turns(index, fitted.record, split, log)
    chosen = np.unique(np.concatenate(by_fold))
    left_out = relabel([index.turns[turn] for turn in chosen], [], mapping).left_out
    report_left_out(left_out, log)
    scored = np.array([turn for turn in chosen if turns[turn].label], np.intp)
    _require_known_classes([turns[turn] for turn in scored], classes, index.dataset)

    by_seed = fitted.predict(turns, extraction, dict(enumerate(by_fold, 1)), modalities=present).by_seed @ merge + 1e-12
    by_seed /= by_seed.sum(2, keepdims=True)
    scores = score(label_numbers(turns, classes)[scored], by_seed[:, scored], classes)
    folder = Path(out).expanduser() if out else None
    result = Evaluation(
        str(run), index.dataset, description, list(present), len(by_seed), left_out, copies, scores, folder, log.notices
    )
    if folder:
        with new_folder(folder, "evaluation"):
            write_predictions(
                folder, turns, dict.fromkeys(chosen.tolist(), Role("test", None)), by_seed, classes, present
            )
            write_metrics(folder, result)
    return result


def _open(cache: Cache, dataset: str | Path, encoders: str | Path | None, run: Run) -> Extraction:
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


def _choose_turns(index: Index, run: Record, split: str | None, log: Log) -> tuple[str, list[Indices], int]:
    """What they are, those that each fold's heads predict, and how many are left out as every head has seen them."""
    is_own, contents = index.dataset == run.dataset, index.contents()
    if split is None and is_own and (own := _unchanged_test(index, run, contents)):
        return OWN_TEST, own, 0
    asked, split = split, split or ("test" if any(turn.split == "test" for turn in index.turns) else "all")
    require_choice("split", split, [*SPLITS, "all"])
    if split != "all" and not any(turn.split for turn in index.turns):
        raise FpkdError(f"{index.dataset} has no splits of its own, so there is no {split} split. Leave --split out.")
    description = "all turns" if split == "all" else f"the {split} split"
    chosen = [number for number, turn in enumerate(index.turns) if split in ("all", turn.split)]
    tested = {run.contents[turn].key for fold in run.folds for turn in fold.test} - {""} if run.contents else set()
    if asked is None and is_own and (same := [n for n, content in enumerate(contents) if content.key in tested]):
        description, chosen = f"{OWN_TEST}, found by their content", same
    # A benchmark's official test turns stay, unless the run has trained on that split.
    ids = {index.turns[number].id for number in chosen}
    is_official = (
        is_own and index.source.kind != "manifest" and not any(ids.intersection([*f.train, *f.dev]) for f in run.folds)
    )

    def unseen(fold: FoldRecord) -> Indices:
        seen = Seen(() if is_official else run.learned(fold))
        # In the run's own data, even a short phrase with the same prompt may be the very turn that it trained on.
        return np.array(
            [n for n in chosen if not (contents[n] in seen or (is_own and contents[n].key in seen.keys))], np.intp
        )

    by_fold = list(map(unseen, run.folds))
    copies = sum(bool(index.turns[number].label) for number in np.setdiff1d(chosen, np.concatenate(by_fold)))
    if copies and is_own and asked in ("train", "dev"):
        log.notice(f"As asked, this scores {counted(copies, 'turn')} that the run learned from, which flatters it.")
        return description, [np.array(chosen, np.intp)] * len(run.folds), 0
    if copies == sum(bool(index.turns[number].label) for number in chosen) > 0:
        raise FpkdError(
            f"The run has learned from every labelled turn there ({description} of {index.dataset}), "
            "so none can be scored."
        )
    if copies:
        log.notice(f"Left out of the score, as the run learned from them or from copies: {counted(copies, 'turn')}.")
    return description, by_fold, copies


def _unchanged_test(index: Index, run: Record, contents: list[Content]) -> list[Indices] | None:
    """Each fold's test turns, if their ids still stand for the same turns."""
    places = {turn.id: place for place, turn in enumerate(index.turns)}
    if not all(fold.test and places.keys() >= set(fold.test) for fold in run.folds):
        return None
    if run.contents:
        is_same = all(contents[places[turn]].key == run.contents[turn].key for fold in run.folds for turn in fold.test)
    else:
        is_same = any(m in index.columns and digest(index.columns[m].keys) == f.keys for m, f in run.features.items())
    return [np.array([places[turn] for turn in fold.test], np.intp) for fold in run.folds] if is_same else None


def _require_known_classes(turns: list[Turn], classes: list[str], dataset: str) -> None:
    if not turns:
        raise FpkdError(f"{dataset} has no labelled turn to score there. Check --split and --label-map.")
    if unknown := Counter(turn.label for turn in turns if turn.label not in classes):
        raise FpkdError(
            f"The run never learned these classes of {dataset}: "
            f"{', '.join(f'{name} ({count:,})' for name, count in unknown.items())}. It knows {', '.join(classes)}.\n"
            f'Say what to do with each, as in --label-map "{",".join(f"{name}={IGNORE}" for name in unknown)}", '
            f"with a class that it knows in place of {IGNORE} where one fits."
        )
