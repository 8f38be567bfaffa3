"""What an extraction has to compute: each turn's key, and which of the keys the cache lacks."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from fpkd.cache.features import Absent, Cause, digest
from fpkd.cache.folder import Cache
from fpkd.cache.index import Column, Index
from fpkd.cache.memo import FileMemo
from fpkd.cache.store import Store
from fpkd.cache.turn import Clip, Modality, Turn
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

    @property
    def todo(self) -> dict[str, Prompt | Clip]:
        return {key: source for key, source in self.inputs.by_key.items() if key not in self.store}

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
    checkpoint: Checkpoint, settings: ModelSettings, inputs: Inputs, cache: Cache, device: str, precision: str
) -> Plan:
    """With the precision "auto": whichever leaves the least work, so a cache from another machine stays in use."""
    plans = {
        choice: Plan(checkpoint, settings, inputs, cache.store(fingerprint(checkpoint, settings, choice)))
        for choice in (PRECISIONS if precision == "auto" else [precision])
    }
    for plan in plans.values():
        if not plan.todo:
            return plan
    from fpkd.devices import choose_device, fastest_precision  # only now, as torch takes seconds to import

    fastest = fastest_precision(choose_device(device))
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
            entries.append(was if is_gone and was else entry)
        elif entry in store:
            entries.append(store.absent.get(entry, entry))
        elif isinstance(was, Absent) and was.cause is Cause.DECODER_FAILED:
            entries.append(was)
        else:
            return None
    column = replace(before, entries=entries)
    return column if any(column.keys) else None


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
    todo = plan.todo

    def reason(turn: Turn, key: str | Absent) -> str:
        if turn.id not in earlier:
            return "new"
        if isinstance(earlier[turn.id], Absent):
            return "masked last time"
        if earlier[turn.id] == key:
            return "gone from the cache"
        return "with a changed prompt" if plan.checkpoint.modality == "text" else "with a changed clip"

    reasons = Counter(reason(turn, key) for turn, key in zip(turns, plan.inputs.entries, strict=True) if key in todo)
    return ", ".join(f"{counted(count, 'turn')} {reason}" for reason, count in reasons.items())


def _hash_files(paths: Iterable[str], memo: FileMemo, reporter: Reporter) -> dict[str, str | Absent]:
    def content(path: str) -> str | Absent:
        try:
            return memo.hash_of(path) if os.path.isfile(path) else Absent(Cause.MISSING_FILE)
        except OSError as error:
            return Absent(Cause.UNREADABLE, str(error.strerror))

    paths = sorted(paths)
    contents = {}
    with ThreadPoolExecutor(HASHING_THREADS) as pool, reporter.progress("files", len(paths), "file", wait=2) as bar:
        for path, result in zip(paths, pool.map(content, paths), strict=True):
            contents[path] = result
            bar.update()
    return contents
