"""`fpkd extract`: read a corpus, encode what the cache lacks, and publish the index."""

import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from fpkd.cache.features import Cause
from fpkd.cache.folder import DEFAULT_CACHE, Cache
from fpkd.cache.index import Column, DamagedIndexError, Index, plain_name
from fpkd.cache.memo import FileMemo
from fpkd.cache.turn import MODALITIES, Modality, parse_modalities
from fpkd.errors import FpkdError, IncompleteError, require_choice
from fpkd.pipeline.attempt import Attempt, command_line
from fpkd.pipeline.checkpoints import find_checkpoint
from fpkd.pipeline.compute import Crew
from fpkd.pipeline.corpora import read_corpus
from fpkd.pipeline.corpora.corpus import Corpus
from fpkd.pipeline.faces.support import require_face_support
from fpkd.pipeline.masked import masked_turns, too_many_faults, write_list
from fpkd.pipeline.plan import PRECISIONS, Plan, carried_over, discard_changed, gather_inputs, make_plan, why_computed
from fpkd.pipeline.presets import Encoders, load_encoders
from fpkd.pipeline.sizes import require_space
from fpkd.pipeline.transcription import DEFAULT_TRANSCRIBER, LANGUAGE_COLUMN, Listener, tell_languages
from fpkd.pipeline.wordless import transcribed
from fpkd.reporter import Reporter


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
    causes: dict[Modality, dict[str, int]] = field(default_factory=dict)  # of the missing
    masked_list: Path | None = None
    notices: list[str] = field(default_factory=list)
    seconds: float = 0.0

    def count(self, modality: Modality, column: Column, fresh: int, *, check: bool) -> None:
        self.causes[modality] = column.causes
        self.missing[modality] = sum(column.causes.values())
        self.reused[modality] = self.turns - self.missing[modality] - fresh
        self.encoded[modality] = 0 if check else fresh
        if check:
            self.pending[modality] = fresh


def extract(
    dataset: str | Path,
    *,
    root: str | Path | None = None,
    cache: str | Path = DEFAULT_CACHE,
    encoders: str | Path = "default",
    modalities: str | Iterable[str] | None = None,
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
    """Caches the features of `dataset`: "iemocap", "meld" or a manifest's path. The options are the command's."""
    options, began = dict(locals()), time.monotonic()
    require_choice("precision", precision, ("auto", *PRECISIONS))
    if (transcriber or language) and not transcribe:
        raise FpkdError("--transcriber and --language go with --transcribe.")
    named = None if modalities is None else parse_modalities(modalities)
    command = command_line(options | {"modalities": named and ",".join(named)}, extract.__kwdefaults__ or {})
    encoders_name, chosen = load_encoders(encoders)
    reporter, folder = Reporter(quiet=quiet), Cache(cache)
    memo = folder.memo()
    dataset_name, corpus = read_corpus(dataset, root=root, protocol=protocol, meld_clips=meld_clips, memo=memo)
    names = plain_name(name or dataset_name), plain_name(encoders_name)
    previous = _previous(folder.index_path(*names), reporter)
    if previous and name is None:
        _refuse_namesake(previous, corpus)
    for deviation in corpus.source.deviations:
        reporter.notice(f"Scores will not be comparable with published ones: {deviation}.")
    for notice in corpus.notices:
        reporter.notice(notice)
    if transcribe:  # Whisper runs here, also where a cluster does the rest
        own_device = "auto" if scheduler else device.partition(",")[0]
        listener = Listener(transcriber or DEFAULT_TRANSCRIBER, language, own_device, memo)
        corpus = replace(corpus, source=replace(corpus.source, transcriber=listener.name))

    available = _available(corpus, named, reporter)
    folder.create()
    with (
        Attempt(folder, names, corpus.source, available, None if check else command) as attempt,
        closing(Crew("auto", None, reporter) if check else Crew(device, scheduler, reporter)) as crew,
    ):
        _mend(folder, reporter)
        if transcribe:
            corpus = transcribed(corpus, listener, folder.transcripts(), memo, reporter, check=check)
            languages = (turn.extra.get(LANGUAGE_COLUMN) for turn in corpus.turns)
            tell_languages(languages, listener.name, chosen.text.model if "text" in available else None, reporter)
        plans: dict[Modality, Plan] = {}
        for modality in available:
            settings = chosen.of(modality)
            checkpoint = find_checkpoint(modality, settings, memo)
            inputs = gather_inputs(modality, corpus.turns, settings, memo, reporter)
            plans[modality] = make_plan(checkpoint, settings, inputs, folder, crew.fastest_precision, precision)
        memo.save()
        _look_ahead(plans, corpus, folder, reporter, check=check)
        attempt.planned(corpus.turns, plans)

        result = ExtractResult(*names, folder.folder, len(corpus.turns), notices=reporter.notices)
        columns: dict[Modality, Column] = {}
        for modality, plan in plans.items():
            if plan.todo and (why := why_computed(plan, corpus.turns, previous)):
                reporter.notice(f"To encode in {modality}: {why}.")
            column = _complete(plan, crew, memo, reporter, check=check)
            if any(column.keys) or set(column.causes) - {Cause.NO_STREAM, Cause.NOT_GIVEN}:
                columns[modality] = column
                result.count(modality, column, sum(key in plan.todo for key in column.keys), check=check)
            elif modality != "text":
                _skip(modality, "none of the files has such a track", named, reporter)
            elif not check:
                _skip(modality, "Whisper heard no words", named, reporter)

        masked = masked_turns(corpus.turns, {modality: column.entries for modality, column in columns.items()})
        result.masked_list = write_list(folder.masked_list(*names, check=check), masked)
        result.seconds = round(time.monotonic() - began, 2)
        if not allow_missing and (problem := too_many_faults(masked, result.turns)):
            raise IncompleteError(f"{problem}\n{_ways_on(columns, previous)}", result)
        if not check:
            _require_stored(columns, plans)
            columns |= _others(folder, names, plans, corpus, chosen, memo, reporter)
            memo.save()
            index = Index(*names, corpus.source, corpus.turns, {m: columns[m] for m in MODALITIES if m in columns})
            index.write(folder.index_path(*names))
        _mend(folder, reporter)  # the shards that planning could not open
    return result


def _previous(index_path: Path, reporter: Reporter) -> Index | None:
    try:
        return Index.read(index_path) if index_path.exists() else None
    except DamagedIndexError:
        reporter.notice(f"The index {index_path} is damaged, and will be replaced.")
    return None


def _mend(cache: Cache, reporter: Reporter) -> None:
    for shard in cache.mend():
        reporter.notice(f"Removed the damaged shard {shard}, and kept what was sound in it.")


def _require_stored(columns: dict[Modality, Column], plans: dict[Modality, Plan]) -> None:
    for modality, column in columns.items():
        store = plans[modality].store
        store.refresh()
        if column.lacking(store.rows):
            raise FpkdError(f"Shards went from {store.folder} during the extraction. Run the same command again.")


def _others(
    cache: Cache,
    names: tuple[str, str],
    plans: dict[Modality, Plan],
    corpus: Corpus,
    chosen: Encoders,
    memo: FileMemo,
    reporter: Reporter,
) -> dict[Modality, Column]:
    """The modalities that were extracted before, or meanwhile by another job, and that still match the turns."""
    columns: dict[Modality, Column] = {}
    if len(plans) == len(MODALITIES) or not (latest := _previous(cache.index_path(*names), reporter)):
        return columns
    for modality, column in latest.columns.items():
        if modality not in plans:
            settings = chosen.replaced(modality, column.settings).of(modality)
            inputs = gather_inputs(modality, corpus.turns, settings, memo, reporter)
            if kept := carried_over(latest, modality, corpus, inputs, cache):
                columns[modality] = kept
                reporter.notice(f"Keeping the {modality} that was extracted before.")
            else:
                reporter.notice(f"The {modality} extracted before no longer matches the turns, and is left out.")
    return columns


def _ways_on(columns: dict[Modality, Column], previous: Index | None) -> str:
    advice = "Mend the paths and rerun, which reuses all that is cached, or mask those turns with --allow-missing."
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
    if other != Path(corpus.source.path) and other.is_file() and previous.source.content != corpus.source.content:
        raise FpkdError(
            f"The cache already has {previous.dataset}, from {other}.\n"
            f"Give this manifest another --name, or replace that one with --name {previous.dataset}."
        )


def _available(corpus: Corpus, named: tuple[Modality, ...] | None, reporter: Reporter) -> list[Modality]:
    available = []
    has_words = any(turn.text or (corpus.source.transcriber and turn.audio) for turn in corpus.turns)
    for modality in named or MODALITIES:
        if modality in corpus.lacks:
            _skip(modality, corpus.lacks[modality], named, reporter)
        elif has_words if modality == "text" else any(turn.clip(modality) for turn in corpus.turns):
            available.append(modality)
        else:
            _skip(modality, "no turn has any", named, reporter)
    if not available:
        raise FpkdError(f"{corpus.source.path} has no text, audio or video to extract.")
    return available


def _skip(modality: Modality, why: str, named: tuple[Modality, ...] | None, reporter: Reporter) -> None:
    if named:
        raise FpkdError(f"--modalities names {modality}, but {why}.")
    reporter.notice(f"Skipping {modality}: {why}.")


def _look_ahead(plans: dict[Modality, Plan], corpus: Corpus, cache: Cache, reporter: Reporter, *, check: bool) -> None:
    """Finds what would go wrong hours from now."""
    if "video" in plans and plans["video"].todo:
        require_face_support()
    needed, free = require_space(plans.values(), cache.folder)
    if check:
        reporter.notice(f"Disk: about {needed / 1e6:,.0f} MB needed, {free / 1e6:,.0f} MB free.")
    elif needed:
        masked = masked_turns(corpus.turns, {modality: plan.inputs.entries for modality, plan in plans.items()})
        if problem := too_many_faults(masked, len(corpus.turns)):
            reporter.notice(f"{problem} Going on with the rest.")


def _complete(plan: Plan, crew: Crew, memo: FileMemo, reporter: Reporter, *, check: bool) -> Column:
    if not plan.todo:
        return plan.column({})
    checkpoint, precision = plan.checkpoint, plan.store.fingerprint["precision"]
    if check:
        from fpkd.pipeline.extractor import Extractor  # an unchanged rerun never imports torch

        _ = Extractor(checkpoint, plan.settings, "cpu", precision).encoder
        reporter.notice(f"The {checkpoint.modality} encoder {checkpoint.name} is on this machine, and loads.")
        return plan.column({})
    reporter.notice(f"Encoding {checkpoint.modality} with {checkpoint.name} in {precision}.")
    try:
        failures = crew.compute(plan)
    except (KeyboardInterrupt, SystemExit):
        reporter.notice("Stopped. The finished turns are cached, and the same command resumes.")
        raise
    discard_changed(plan, memo, reporter)
    plan.store.refresh()  # other processes may have written to it
    return plan.column(failures)
