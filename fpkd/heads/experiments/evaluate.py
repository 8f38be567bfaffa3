"""`fpkd evaluate`: score a trained run on a cached data set."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from fpkd.cache.folder import DEFAULT_CACHE, Cache
from fpkd.cache.index import Index
from fpkd.cache.reading import Extraction
from fpkd.cache.turn import SPLITS, Modality, Turn, label_numbers
from fpkd.devices import choose_device
from fpkd.errors import FpkdError, require_choice
from fpkd.heads.batches import Dialogues
from fpkd.heads.ensemble import head_input
from fpkd.heads.labels import IGNORE, mapped, relabel
from fpkd.heads.metrics import Scores, score
from fpkd.heads.predictions import Predictions
from fpkd.heads.problem import report_left_out
from fpkd.heads.runs import Run, new_run, open_run, turn_identities, write_metrics
from fpkd.heads.scaling import Scaler
from fpkd.heads.settings import gather_settings
from fpkd.heads.shards import Shards
from fpkd.heads.splits import Places
from fpkd.heads.training import FUSED
from fpkd.reporter import Reporter, counted

HARMLESS = ("precision",)  # half precision agrees with float32
OWN_TEST = "the run's own test turns"


@dataclass(frozen=True)
class Evaluation:
    run: str
    dataset: str
    turns: str  # which were scored
    modalities: list[Modality]
    seeds: int
    left_out: dict[str, int]  # by the label map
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
    asked = gather_settings(None, {"modalities": modalities, "label_map": label_map})
    trained, reporter, where = open_run(run), Reporter(quiet=quiet), choose_device(device)
    extraction = _open(Cache(cache), dataset, encoders, trained)
    index = extraction.index
    index.require_current()
    features = _features(extraction, trained, asked.modalities, reporter)

    # The run's own map comes first. The one given here then applies to the data's classes and to the run's alike.
    own, run_classes = trained.settings.label_map, trained.record["classes"]
    for name in asked.label_map:
        require_choice("class in the label map", name, list(dict.fromkeys([*extraction.classes, *run_classes])))
    mapping = {name: mapped(mapped(name, own), asked.label_map) or IGNORE for name in extraction.classes}
    relabelled = relabel(index.turns, extraction.classes, mapping)
    classes = relabel([], run_classes, asked.label_map).classes
    merge = np.array([[mapped(old, asked.label_map) == new for new in classes] for old in run_classes], np.float32)

    description, by_fold = _choose_turns(index, trained, split)
    chosen = np.unique(np.concatenate(by_fold))
    left_out = relabel([index.turns[place] for place in chosen], [], mapping).left_out
    report_left_out(left_out, reporter)
    scored = np.array([place for place in chosen if relabelled.turns[place].label], np.intp)
    _require_known_classes([relabelled.turns[place] for place in scored], classes, index.dataset)
    if description != OWN_TEST:
        identities, seen = turn_identities(index), set(trained.record["seen"])
        if overlap := sum(identities[place] in seen for place in scored):
            reporter.notice(f"Scored here and also in the run's train or dev, by content: {counted(overlap, 'turn')}.")

    def read(modality: Modality, scaler: Scaler, turns: Places) -> tuple[torch.Tensor, torch.Tensor]:
        return head_input(
            modality, scaler, features[modality].read(turns) if modality in features else None, len(turns)
        )

    predictions = Predictions(relabelled.turns, classes, trained.settings.seeds)
    for entry in trained.record["heads"]:
        head = trained.load(entry)
        head.head.to(where)
        inputs = {modality: functools.partial(read, modality, scaler) for modality, scaler in head.scalers.items()}
        dialogues = Dialogues(index.turns, inputs, trained.settings, where)
        places = by_fold[entry["fold"] - 1]
        merged = head.predict(dialogues, places, run_classes)[FUSED] @ merge + 1e-12
        seed = entry["seed"] - trained.settings.first_seed
        predictions.add(seed, places, merged / merged.sum(1, keepdims=True), "test", None)

    scores = score(label_numbers(relabelled.turns, classes)[scored], predictions.of(scored), classes)
    folder = Path(out).expanduser() if out else None
    result = Evaluation(
        str(run),
        index.dataset,
        description,
        list(features),
        trained.settings.seeds,
        left_out,
        scores,
        folder,
        reporter.notices,
    )
    if folder:
        with new_run(folder, "evaluation"):
            predictions.write(folder, {modality: feature.present for modality, feature in features.items()})
            write_metrics(folder, result)
    return result


def _open(cache: Cache, dataset: str | Path, encoders: str | Path | None, run: Run) -> Extraction:
    """Of several extractions of the dataset, the one with the run's encoders' name."""
    if encoders is None and cache.matching(dataset, run.record["encoders"]):
        encoders = run.record["encoders"]
    return Extraction(cache, cache.find(dataset, encoders))


def _features(
    extraction: Extraction, run: Run, asked: tuple[Modality, ...] | None, reporter: Reporter
) -> dict[Modality, Shards]:
    index, trained_on = extraction.index, run.settings.modalities or ()
    for modality in asked or ():
        require_choice("modality of this run", modality, trained_on)
    features = {}
    for modality in asked or trained_on:
        if asked or modality in index.columns:
            feature = Shards(extraction, modality)
            _require_same_encoder(modality, index, run)
            if feature.present.any():
                features[modality] = feature
    if not features:
        raise FpkdError(f"The run needs {' or '.join(trained_on)}, and {index.dataset} has no such features.")
    if lacking := [modality for modality in asked or trained_on if modality not in features]:
        reporter.notice(f"{index.dataset} has no {' or '.join(lacking)}, so the run predicts without.")
    return features


def _require_same_encoder(modality: Modality, index: Index, run: Run) -> None:
    column, facts = index.columns[modality], run.record["features"][modality]
    theirs, ours = column.settings | column.fingerprint, facts["settings"] | facts["fingerprint"]
    if changed := [name for name in ours | theirs if name not in HARMLESS and ours.get(name) != theirs.get(name)]:
        name = changed[0]
        raise FpkdError(
            f"The {modality} features of {index.dataset} come from other encoders than the run's: {name} is "
            f"{theirs.get(name)} there, and {ours.get(name)} in the run.\n"
            f"Extract {index.dataset} with the run's encoders ({run.record['encoders']})."
        )


def _choose_turns(index: Index, run: Run, split: str | None) -> tuple[str, list[Places]]:
    """What they are, and those that each fold's heads predict. On its own data, no head meets a turn that it saw."""
    folds = run.record["folds"]
    places = {turn.id: place for place, turn in enumerate(index.turns)}
    own = [[places.get(name, -1) for name in fold["test"]] for fold in folds]
    if split is None and index.dataset == run.record["dataset"] and all(test and min(test) >= 0 for test in own):
        return OWN_TEST, [np.array(test, np.intp) for test in own]
    split = split or ("test" if any(turn.split == "test" for turn in index.turns) else "all")
    require_choice("split", split, [*SPLITS, "all"])
    if split != "all" and not any(turn.split for turn in index.turns):
        raise FpkdError(f"{index.dataset} has no splits of its own, so there is no {split} split. Leave --split out.")
    chosen = np.flatnonzero([split in ("all", turn.split) for turn in index.turns])
    return "all turns" if split == "all" else f"the {split} split", [chosen] * len(folds)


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
