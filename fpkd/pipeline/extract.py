"""`fpkd extract`: read a corpus, encode what the cache lacks, and publish the index."""

import os
import shlex
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fpkd.cache.drafts import DraftWriter
from fpkd.cache.folder import DEFAULT_CACHE, Cache
from fpkd.cache.index import Column, DamagedIndexError, Index, plain_name
from fpkd.cache.memo import FileMemo
from fpkd.cache.store import Store
from fpkd.core.errors import FpkdError, IncompleteError, require_choice
from fpkd.core.features import Absent, Cause
from fpkd.core.log import Log, counted
from fpkd.core.modalities import IMPORTED, Modality, in_order, parse_modalities
from fpkd.core.turns import LANGUAGE_COLUMN
from fpkd.pipeline.absences import absences, too_many_faults, write_list
from fpkd.pipeline.corpora import read_corpus
from fpkd.pipeline.corpora.columns import ColumnMap, parse_columns
from fpkd.pipeline.corpora.corpus import Corpus
from fpkd.pipeline.encoders.checkpoints import find_checkpoint
from fpkd.pipeline.faces.blazeface import require_face_support
from fpkd.pipeline.imported import DROP, Given, GivenByName, by_name, read_imports
from fpkd.pipeline.plan import (
    PRECISIONS,
    ImportPlan,
    Plan,
    carried_over,
    discard_changed,
    gather_inputs,
    has_begun,
    make_plan,
    require_space,
    why_computed,
    with_recordings,
)
from fpkd.pipeline.presets import Encoders, by_decoding, load_encoders
from fpkd.pipeline.receipts import Receipt, Receipts
from fpkd.pipeline.soundprints import with_soundprints
from fpkd.pipeline.speech.transcription import DEFAULT_TRANSCRIBER, Transcriber, describe_languages
from fpkd.pipeline.workers.dispatch import Workers


@dataclass
class ExtractResult:
    """For each modality, `encoded`, `reused` and `missing` add up to `turns`. After a check, `pending` is part too."""

    dataset: str
    encoders: str
    cache: Path
    turns: int
    encoded: dict[Modality, int] = field(default_factory=dict)
    reused: dict[Modality, int] = field(default_factory=dict)
    missing: dict[Modality, int] = field(default_factory=dict)
    pending: dict[Modality, int] = field(default_factory=dict)
    causes: dict[Modality, dict[str, int]] = field(default_factory=dict)  # of the absent turns, which `missing` counts
    empty_cells: dict[Modality, int] = field(default_factory=dict)  # in imported features
    masked_list: Path | None = None
    notices: list[str] = field(default_factory=list)
    seconds: float = 0.0

    def count(self, modality: Modality, causes: dict[str, int], fresh: int, *, check: bool) -> None:
        self.causes[modality] = causes
        self.missing[modality] = sum(causes.values())
        self.reused[modality] = self.turns - self.missing[modality] - fresh
        self.encoded[modality] = 0 if check else fresh
        if check:
            self.pending[modality] = fresh


def extract(
    dataset: str | Path,
    *,
    root: str | Path | None = None,
    columns: ColumnMap | None = None,
    cache: str | Path = DEFAULT_CACHE,
    encoders: str | Path = "default",
    modalities: str | Iterable[str] | None = None,
    features: GivenByName | None = None,
    protocol: str | None = None,
    name: str | None = None,
    transcribe: bool = False,
    transcriber: str | Path | None = None,
    language: str | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    precision: str = "auto",
    meld_clips: str = "matching",
    allow_missing: bool = False,
    check: bool = False,
    quiet: bool = False,
) -> ExtractResult:
    """Caches the features of `dataset`: "iemocap", "meld", a file or a folder. The options are the command's."""
    options, began = dict(locals()), time.monotonic()
    require_choice("precision", precision, ("auto", *PRECISIONS))
    if (transcriber or language) and not transcribe:
        raise FpkdError("--transcriber and --language go with --transcribe.")
    encoders_name, chosen = load_encoders(encoders)
    given, named = by_name(features), None if modalities is None else parse_modalities(modalities)
    if taken := [modality for modality in given if modality in chosen]:
        raise FpkdError(f"--features names {taken[0]}, which an encoder makes. Give these features another name.")
    for modality in named or ():
        require_choice("modality", modality, [*chosen, *given])
    command = None if check else _command_line(options | {"modalities": named and ",".join(named)}, given)
    log, folder = Log(quiet=quiet), Cache(cache)
    memo = folder.memo()
    dataset_name, corpus = read_corpus(
        dataset, root=root, protocol=protocol, meld_clips=meld_clips, memo=memo, columns=columns
    )
    names = plain_name(name or dataset_name), plain_name(encoders_name)
    index_path, receipts = folder.index_path(*names), None
    if command and not (transcribe or given):
        asked = {modality: own for modality, own in chosen.items() if not named or modality in named}
        receipts = Receipts(folder, names, command, corpus, asked)
        if receipt := receipts.valid(memo):
            return _repeated(receipt, folder, names, len(corpus.turns), log, began)
    stamp, previous = _stamp(index_path), _previous(index_path, log)
    first_notice = len(log.notices)
    if previous and name is None:
        _refuse_namesake(previous, corpus)
    imports = read_imports(given, previous, chosen, corpus.turns, log)
    for deviation in corpus.source.deviations:
        log.notice(f"Scores will not be comparable with published ones: {deviation}.")
    for notice in corpus.notices:
        log.notice(notice)
    if transcribe:  # Whisper runs here, also where a cluster does the rest
        own_device = "auto" if scheduler else device.partition(",")[0]
        whisper = Transcriber(transcriber or DEFAULT_TRANSCRIBER, language, own_device, memo)
        corpus = replace(corpus, source=replace(corpus.source, transcriber=whisper.name))

    available = _available(corpus, chosen, named, log)
    if not (available or imports or (previous and previous.imports.keys() - given.keys())):
        raise FpkdError(f"{corpus.source.path} has no text, audio or video to extract, and no --features are given.")
    lasting = log.notices[first_notice:]  # a rerun would give these too, and not those about the work
    folder.create([] if check else [*available, *imports])
    with (
        DraftWriter(index_path, Index(*names, corpus.source, [], {}, command), [*available, *imports]) as draft,
        closing(Workers("auto", None, log) if check else Workers(device, scheduler, log)) as workers,
    ):
        _mend(folder, log)
        if transcribe:
            with closing(whisper.decoders):
                corpus = replace(corpus, turns=whisper.fill(corpus.turns, folder.transcripts(), memo, log, check=check))
            languages = (turn.extra.get(LANGUAGE_COLUMN) for turn in corpus.turns)
            describe_languages(languages, whisper.name, [s.model for s in available.values() if s.input == "text"], log)
        plans = {}
        for modality, settings in available.items():
            checkpoint, inputs = find_checkpoint(settings, memo), gather_inputs(corpus.turns, settings, memo, log)
            plans[modality] = make_plan(checkpoint, settings, inputs, folder, workers.fastest_precision, precision)
        copies = {modality: ImportPlan.of(imported, corpus.turns, folder) for modality, imported in imports.items()}
        work: dict[Modality, Plan | ImportPlan] = {**plans, **copies}
        memo.save()
        _look_ahead(plans, corpus, folder, log, check=check)
        if any(plan.todo for plan in work.values()):
            planned = {modality: plan.column({}) for modality, plan in work.items()}
            draft.plan(corpus.turns, planned, lambda: any(map(has_begun, work.values())))

        for copy in () if check else copies.values():
            copy.store_all()
        failures: dict[Modality, dict[str, Absent]] = defaultdict(dict)
        groups = by_decoding({modality: plan.settings for modality, plan in plans.items() if plan.todo})
        if not check:
            workers.expect({modality: plans[modality] for modality in group} for group in groups)
        for group in groups:
            for modality in group:
                if why := why_computed(plans[modality], corpus.turns, previous, modality):
                    log.notice(f"To encode in {modality}: {why}.")
            own = {modality: plans[modality] for modality in group}
            failures |= dict.fromkeys(group, _check(own, log) if check else _compute(own, workers, memo, log))

        result = ExtractResult(*names, folder.folder, len(corpus.turns), notices=log.notices)
        done, first_notice = {}, len(log.notices)
        for modality, plan in work.items():
            column = plan.column(failures[modality])
            if any(column.keys) or set(column.causes) - {Cause.NO_STREAM, Cause.NOT_GIVEN}:
                done[modality] = column
                result.count(modality, column.causes, sum(key in plan.todo for key in column.keys), check=check)
                if column.input == IMPORTED:
                    result.empty_cells[modality] = column.settings["empty_cells"]
            elif column.input != "text":
                _skip(modality, "none of the files has such a track", named, log)
            elif not check:
                _skip(modality, "Whisper heard no words", named, log)
        lasting += log.notices[first_notice:]

        absent = [row for m, column in done.items() for row in absences(corpus.turns, m, column.input, column.entries)]
        result.masked_list = write_list(folder.absence_list(*names, check=check), absent)
        result.seconds = round(time.monotonic() - began, 2)
        if not allow_missing and (problem := too_many_faults(absent, result.turns)):
            raise IncompleteError(f"{problem}\n{_ways_on(done, previous)}", result)
        if not check:
            for modality, column in done.items():
                _require_stored(column, work[modality].store)
            # Another job may have extracted other modalities meanwhile.
            if latest := previous if _stamp(index_path) == stamp else _previous(index_path, log):
                done |= _others(latest, {*work, *given}, corpus, chosen, folder, memo, log)
            memo.save()
            turns = with_recordings(corpus.turns, plans.values(), latest)
            turns, is_whole = with_soundprints(turns, plans.values(), workers.soundprints, latest, memo, log)
            written = Index(*names, corpus.source, turns, {m: done[m] for m in in_order(done)}).write(index_path)
            if receipts and is_whole and not imports:
                receipts.write(written, plans, done, lasting)
        _mend(folder, log)  # the shards that planning could not open
    return result


def _repeated(
    receipt: Receipt, cache: Cache, names: tuple[str, str], turns: int, log: Log, began: float
) -> ExtractResult:
    for notice in receipt.notices:
        log.notice(notice)
    result = ExtractResult(*names, cache.folder, turns, notices=log.notices)
    for modality, causes in receipt.causes.items():
        result.count(modality, causes, 0, check=False)
    result.masked_list = cache.absence_list(*names, check=False) if receipt.absences else None
    result.seconds = round(time.monotonic() - began, 2)
    return result


def _command_line(options: Mapping[str, Any], features: Mapping[Modality, Given | None]) -> str:
    """The shell command that repeats this call from any folder. Arrays can't be part of it."""
    words, defaults = ["fpkd", "extract"], extract.__kwdefaults__ or {}
    for name, value in options.items():
        if name not in ("quiet", "features", "columns") and str(value) != str(defaults.get(name)):
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    for ours, theirs in parse_columns(options["columns"]).items():
        words += ["--column", f"{ours}={theirs}"]
    for name, file in features.items():
        words += ["--features", f"{name}={file or DROP}"] if isinstance(file, str | Path | None) else []
    return f"{shlex.join(['cd', os.getcwd()])} && {shlex.join(words)}"


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None


def _previous(index_path: Path, log: Log) -> Index | None:
    try:
        return Index.read(index_path) if index_path.exists() else None
    except DamagedIndexError:
        log.notice(f"The index {index_path} is damaged, and will be replaced.")
    return None


def _mend(cache: Cache, log: Log) -> None:
    for shard in cache.mend():
        log.notice(f"Removed the damaged shard {shard}, and kept what was sound in it.")


def _require_stored(column: Column, store: Store) -> None:
    store.refresh()
    if column.lost(store.rows):
        raise FpkdError(f"Shards went from {store.folder} during the extraction. Run the same command again.")


def _others(
    latest: Index, done: set[Modality], corpus: Corpus, chosen: Encoders, cache: Cache, memo: FileMemo, log: Log
) -> dict[Modality, Column]:
    """The modalities of the latest index that this extraction left alone, and that still match the turns."""
    columns = {}
    for modality, column in latest.columns.items():
        if modality in done or not (column.input == IMPORTED or modality in chosen):
            continue
        if kept := carried_over(latest, column, corpus, cache, memo, log):
            columns[modality] = kept
            log.notice(f"Keeping the {modality} that was extracted before.")
            if column.input == IMPORTED and (lacking := kept.causes.get(Cause.NOT_GIVEN)):
                log.notice(f"It has no row for {counted(lacking, 'turn')}, from which {modality} is absent.")
        else:
            log.notice(f"The {modality} extracted before no longer matches the turns, and is left out.")
    return columns


def _ways_on(columns: dict[Modality, Column], previous: Index | None) -> str:
    advice = (
        "Mend the paths and rerun, which reuses all that is cached, or go without those files with --allow-missing."
    )
    if gone := [
        m for m, now in columns.items() if previous and m in previous.columns and Cause.MISSING_FILE in now.causes
    ]:
        advice += (
            f"\nTo keep the features of files that you have deleted, leave {' and '.join(gone)} out of --modalities."
        )
    return advice


def _refuse_namesake(previous: Index, corpus: Corpus) -> None:
    """Two manifests can get the same name. A moved or copied one is no namesake."""
    other = Path(previous.source.path)
    is_there = other.is_file() or (other.is_dir() and bool(previous.source.endings or corpus.source.endings))
    if other != Path(corpus.source.path) and is_there and previous.source.content != corpus.source.content:
        raise FpkdError(
            f"The cache already has {previous.dataset}, from {other}.\n"
            f"Give this manifest another --name, or replace that one with --name {previous.dataset}."
        )


def _available(corpus: Corpus, chosen: Encoders, named: tuple[Modality, ...] | None, log: Log) -> Encoders:
    """The encoders that are asked for, and that the corpus has an input for."""
    available = {}
    for modality, settings in chosen.items():
        inputs = [settings.input, *(["audio"] if settings.input == "text" and corpus.source.transcriber else [])]
        if named and modality not in named:
            continue
        if settings.input in corpus.absent:
            _skip(modality, corpus.absent[settings.input], named, log)
        elif any(turn.has(kind) for turn in corpus.turns for kind in inputs):
            available[modality] = settings
        else:
            _skip(modality, "no turn has any", named, log)
    return available


def _skip(modality: Modality, why: str, named: tuple[Modality, ...] | None, log: Log) -> None:
    if named:
        raise FpkdError(f"--modalities names {modality}, but {why}.")
    log.notice(f"Skipping {modality}: {why}.")


def _look_ahead(plans: dict[Modality, Plan], corpus: Corpus, cache: Cache, log: Log, *, check: bool) -> None:
    """Finds what would go wrong hours from now."""
    if any(plan.todo and plan.settings.input == "video" for plan in plans.values()):
        require_face_support()
    needed, free = require_space(plans.values(), cache.folder)
    if check:
        log.notice(f"Disk: about {needed / 1e6:,.0f} MB needed, {free / 1e6:,.0f} MB free.")
    elif needed:
        absent = [
            a for m, plan in plans.items() for a in absences(corpus.turns, m, plan.settings.input, plan.inputs.entries)
        ]
        if problem := too_many_faults(absent, len(corpus.turns)):
            log.notice(f"{problem} Going on with the rest.")


def _check(plans: Mapping[Modality, Plan], log: Log) -> dict[str, Absent]:
    from fpkd.pipeline.workers.extractor import Extractor, Model  # an unchanged rerun never imports torch

    for modality, plan in plans.items():
        Extractor({modality: Model(plan.checkpoint, plan.settings, plan.precision)}, "cpu").encoder(modality)
        log.notice(f"The {modality} encoder {plan.checkpoint.name} is on this machine, and loads.")
    return {}


def _compute(plans: Mapping[Modality, Plan], workers: Workers, memo: FileMemo, log: Log) -> dict[str, Absent]:
    """For plans that share one decoding. Returns the failures that may pass, which no store keeps."""
    for modality, plan in plans.items():
        log.notice(f"Encoding {modality} with {plan.checkpoint.name} in {plan.precision}.")
    try:
        failures = workers.compute(plans)
    except (KeyboardInterrupt, SystemExit):
        log.notice("Stopped. The finished turns are cached, and the same command resumes.")
        raise
    discard_changed(list(plans.values()), memo, log)
    for plan in plans.values():
        plan.store.refresh()  # other processes may have written to it
    return failures
