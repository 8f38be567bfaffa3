"""What an extraction has to compute: each turn's key, and which of the keys the cache lacks."""

import functools
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from multiprocessing.pool import ThreadPool

from fpkd.cache.features import Absent, Cause, digest
from fpkd.cache.folder import Cache
from fpkd.cache.index import Column, Index
from fpkd.cache.memo import FileMemo
from fpkd.cache.store import SHARD_SECONDS, Store
from fpkd.cache.turn import Clip, Modality, Turn
from fpkd.errors import FpkdError
from fpkd.pipeline.checkpoints import Checkpoint
from fpkd.pipeline.corpora.corpus import Corpus
from fpkd.pipeline.fingerprints import fingerprint
from fpkd.pipeline.presets import ModelSettings, TextSettings
from fpkd.pipeline.prompts import Prompt, build_prompts
from fpkd.reporter import Reporter, counted
from fpkd.versions import library_versions

HASHING_THREADS = 8
LIBRARIES = ("fpkd", "torch", "transformers", "av", "mediapipe")
PRECISIONS = ("float32", "bfloat16", "float16")
SLOWDOWN = 8  # roughly, of a precision that is not the device's fastest


@dataclass(frozen=True)
class Inputs:
    """One modality of every turn, known by content: labels, splits and paths are in no key."""

    entries: list[str | Absent]  # by turn
    by_key: dict[str, Prompt | Clip]


@dataclass(frozen=True)
class Plan:
    checkpoint: Checkpoint
    settings: ModelSettings
    inputs: Inputs
    store: Store

    @functools.cached_property
    def todo(self) -> dict[str, Prompt | Clip]:
        """What the store lacked when the plan was made."""
        return {key: source for key, source in self.inputs.by_key.items() if key not in self.store}

    def has_begun(self) -> bool:
        self.store.refresh()
        return any(key in self.store.rows for key in self.todo)

    def column(self, failures: dict[str, Absent]) -> Column:
        """`failures` are this run's passing ones, which the store does not keep."""
        absent = self.store.absent | failures
        entries = [absent.get(e, e) if isinstance(e, str) else e for e in self.inputs.entries]
        return Column(dict(self.store.fingerprint), self.settings.model_dump(), library_versions(*LIBRARIES), entries)


def gather_inputs(
    modality: Modality, turns: Sequence[Turn], settings: ModelSettings, memo: FileMemo, reporter: Reporter
) -> Inputs:
    sources: Sequence[Prompt | Clip | None]
    if isinstance(settings, TextSettings):
        sources = list(build_prompts(turns, settings))
    else:
        sources = [turn.clip(modality) for turn in turns]
    contents = _hash_files({source.path for source in sources if isinstance(source, Clip)}, memo, reporter)

    inputs = Inputs([], {})
    for source in sources:
        inputs.entries.append(key := _key(source, contents))
        if source and isinstance(key, str):
            inputs.by_key.setdefault(key, source)
    return inputs


def _key(source: Prompt | Clip | None, contents: dict[str, str | Absent]) -> str | Absent:
    if not isinstance(source, Clip):
        return digest(source) if source else Absent(Cause.NOT_GIVEN)
    content = contents[source.path]
    if isinstance(content, Absent):
        return content
    return digest([content, source.start, source.end, source.region, *([source.channel] if source.channel else [])])


def make_plan(
    checkpoint: Checkpoint,
    settings: ModelSettings,
    inputs: Inputs,
    cache: Cache,
    find_fastest: Callable[[], str],
    precision: str,
) -> Plan:
    """With the precision "auto": whichever leaves the least work, so a cache from another machine stays in use."""
    plans = {
        choice: Plan(checkpoint, settings, inputs, cache.store(fingerprint(checkpoint, settings, choice)))
        for choice in (PRECISIONS if precision == "auto" else [precision])
    }
    for plan in plans.values():
        if not plan.todo:
            return plan
    fastest = find_fastest()  # only now, as it imports torch
    return plans[min(plans, key=lambda choice: len(plans[choice].todo) * (1 if choice == fastest else SLOWDOWN))]


def carried_over(previous: Index, modality: Modality, corpus: Corpus, inputs: Inputs, cache: Cache) -> Column | None:
    """The column of a modality that this extraction leaves alone, if the cache still has every turn's result."""
    before = previous.columns[modality]
    earlier = dict(zip((turn.id for turn in previous.turns), before.entries, strict=True))
    store = cache.store(before.fingerprint)
    entries: list[str | Absent] = []
    for turn, entry in zip(corpus.turns, inputs.entries, strict=True):
        was = earlier.get(turn.id)
        if isinstance(entry, Absent):
            # Deleting the media once they are extracted loses nothing.
            is_gone = entry.cause is Cause.MISSING_FILE or modality in corpus.lacks
            is_kept = isinstance(was, Absent) or was in store.rows
            entries.append(was if is_gone and was and is_kept else entry)
        elif entry in store:
            entries.append(store.absent.get(entry, entry))
        elif isinstance(was, Absent) and was.cause is Cause.DECODER_FAILED:
            entries.append(was)
        else:
            return None
    column = replace(before, entries=entries)
    return column if any(column.keys) else None


def discard_changed(plan: Plan, memo: FileMemo, reporter: Reporter) -> None:
    """A file that was replaced after it was hashed may have left its features under the old content's key."""
    clips = {key: source for key, source in plan.todo.items() if isinstance(source, Clip)}
    contents = _hash_files({clip.path for clip in clips.values()}, memo, reporter)
    changed = {key: clip for key, clip in clips.items() if isinstance(now := _key(clip, contents), str) and now != key}
    if changed:
        plan.store.discard(changed)
        raise FpkdError(
            f"{next(iter(changed.values())).path} changed during the extraction. "
            "Run the same command again, which recomputes only what changed."
        )


def why_computed(plan: Plan, turns: Sequence[Turn], previous: Index | None) -> str | None:
    """How the work to do differs from what the previous extraction of the same name did."""
    before = previous.columns.get(plan.checkpoint.modality) if previous else None
    if previous is None or before is None:
        return None
    now = plan.store.fingerprint
    if changed := [name for name, value in now.items() if before.fingerprint.get(name) != value]:
        changed = [name for name in changed if name != "revision" or "model" not in changed]
        return "; ".join(f"{name} was {before.fingerprint.get(name)} and is {now[name]}" for name in changed)

    earlier = dict(zip((turn.id for turn in previous.turns), before.entries, strict=True))

    def reason(turn: Turn, key: str | Absent) -> str:
        if turn.id not in earlier:
            return "new"
        if isinstance(earlier[turn.id], Absent):
            return "masked last time"
        if earlier[turn.id] == key:
            return "gone from the cache"
        return "with a changed prompt" if plan.checkpoint.modality == "text" else "with a changed clip"

    pairs = zip(turns, plan.inputs.entries, strict=True)
    reasons = Counter(reason(turn, key) for turn, key in pairs if key in plan.todo)
    return ", ".join(f"{counted(count, 'turn')} {reason}" for reason, count in reasons.items())


def _hash_files(paths: Iterable[str], memo: FileMemo, reporter: Reporter) -> dict[str, str | Absent]:
    def content(path: str) -> str | Absent:
        try:
            return memo.hash_of(path) if os.path.isfile(path) else Absent(Cause.MISSING_FILE)
        except OSError as error:
            return Absent(Cause.UNREADABLE, str(error.strerror))

    paths = sorted(paths)
    contents, saved = {}, time.monotonic()
    # Unlike an executor, this pool does not make Ctrl-C wait for a long file.
    with ThreadPool(HASHING_THREADS) as pool, reporter.progress("files", len(paths), "file", wait=2) as bar:
        for path, result in zip(paths, pool.imap(content, paths, 1 + len(paths) // 1000), strict=True):
            contents[path] = result
            bar.update()
            if time.monotonic() - saved >= SHARD_SECONDS:
                memo.save()
                saved = time.monotonic()
    return contents
