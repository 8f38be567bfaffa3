"""What an extraction has to compute: each turn's key, the keys that the cache lacks, and the room for them."""

import functools
import itertools
import json
import os
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Self

from fpkd.cache.folder import Cache
from fpkd.cache.index import Column, Index
from fpkd.cache.memo import FileMemo
from fpkd.cache.store import SHARD_SECONDS, ShardWriter, Store
from fpkd.core.copies import DIGITS
from fpkd.core.errors import FpkdError
from fpkd.core.features import Absent, Cause, Feature
from fpkd.core.files import digest
from fpkd.core.log import Log, counted
from fpkd.core.machine import library_versions
from fpkd.core.modalities import IMPORTED, Modality, Origin
from fpkd.core.turns import Clip, Turn
from fpkd.pipeline.corpora.corpus import Corpus
from fpkd.pipeline.encoders.checkpoints import Checkpoint, find_checkpoint, fingerprint
from fpkd.pipeline.encoders.prompts import Prompt, build_prompts
from fpkd.pipeline.imported import Imported
from fpkd.pipeline.presets import SETTINGS, AudioSettings, ModelSettings, TextSettings, VideoSettings

HASHING_THREADS = 8
LIBRARIES = ("fpkd", "torch", "transformers", "av", "mediapipe")
PRECISIONS = ("float32", "bfloat16", "float16")
SLOWDOWN = 8  # roughly, of a precision that is not the device's fastest

BYTES_A_VALUE = 2  # float16
BYTES_A_TURN = 600  # its key, checksums and line in the index


@dataclass(frozen=True)
class Inputs:
    """One modality of every turn, known by content: labels, splits and paths are in no key."""

    entries: list[str | Absent]  # by turn
    by_key: dict[str, Prompt | Clip]
    files: dict[str, str | Absent]  # their hashes, by path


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

    @property
    def precision(self) -> str:
        return str(self.store.fingerprint["precision"])

    def column(self, failures: dict[str, Absent]) -> Column:
        """`failures` are this run's passing ones, which the store does not keep."""
        absent = self.store.absent | failures
        entries = [absent.get(e, e) if isinstance(e, str) else e for e in self.inputs.entries]
        return Column(dict(self.store.fingerprint), self.settings.model_dump(), library_versions(*LIBRARIES), entries)


@dataclass(frozen=True)
class ImportPlan:
    """The same for imported features, which only have to be copied."""

    origin: Origin
    entries: list[str | Absent]  # by turn
    todo: dict[str, Feature]
    store: Store

    @classmethod
    def of(cls, imported: Imported, turns: Sequence[Turn], cache: Cache) -> Self:
        (entries, features), store = imported.match(turns), cache.store(imported.origin.fingerprint)
        return cls(imported.origin, entries, {key: row for key, row in features.items() if key not in store}, store)

    def column(self, failures: dict[str, Absent]) -> Column:
        return Column(**vars(self.origin), entries=self.entries)

    def store_all(self) -> None:
        with ShardWriter(self.store) as writer:
            for key, feature in self.todo.items():
                writer.add(key, feature)


def has_begun(plan: Plan | ImportPlan) -> bool:
    plan.store.refresh()
    return any(key in plan.store.rows for key in plan.todo)


def gather_inputs(turns: Sequence[Turn], settings: ModelSettings, memo: FileMemo, log: Log) -> Inputs:
    sources: Sequence[Prompt | Clip | None]
    if isinstance(settings, TextSettings):
        suited = find_checkpoint(settings, memo).suited(settings) if settings.is_open else settings
        sources = list(build_prompts(turns, suited))
    else:
        sources = [turn.clip(settings.input) for turn in turns]
    contents = _hash_files({source.path for source in sources if isinstance(source, Clip)}, memo, log)

    inputs = Inputs([_key(source, contents) for source in sources], {}, contents)
    together: dict[str, list[int]] = defaultdict(list)  # a dialogue's prompts, so that a causal model reads it once
    for place, turn in enumerate(turns):
        together[turn.dialogue if settings.input == "text" else ""].append(place)
    for place in itertools.chain.from_iterable(together.values()):
        if (source := sources[place]) and isinstance(key := inputs.entries[place], str):
            inputs.by_key.setdefault(key, source)
    return inputs


def with_recordings(turns: Sequence[Turn], plans: Iterable[Plan], previous: Index | None) -> list[Turn]:
    """Notes each turn's file by content. One that this extraction did not read keeps the hash that it had."""
    known = {clip.path: t.recording for t in (previous.turns if previous else ()) if (clip := t.audio or t.video)}
    known |= {path: own[:DIGITS] for plan in plans for path, own in plan.inputs.files.items() if isinstance(own, str)}
    return [replace(t, recording=known.get(clip.path, "")) if (clip := t.audio or t.video) else t for t in turns]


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
    settings = checkpoint.suited(settings)
    plans = {
        choice: Plan(checkpoint, settings, inputs, cache.store(fingerprint(checkpoint, settings, choice)))
        for choice in (["float32"] if checkpoint.layout else PRECISIONS if precision == "auto" else [precision])
    }
    for plan in plans.values():
        if not plan.todo:
            return plan
    fastest = find_fastest()  # only now, as it imports torch
    if fastest == "float32" and checkpoint.is_large:
        fastest = "bfloat16"
    return plans[min(plans, key=lambda choice: len(plans[choice].todo) * (1 if choice == fastest else SLOWDOWN))]


def carried_over(
    previous: Index, before: Column, corpus: Corpus, cache: Cache, memo: FileMemo, log: Log
) -> Column | None:
    """The column of a modality that this extraction leaves alone, if the cache still has every turn's result."""
    earlier = dict(zip((turn.id for turn in previous.turns), before.entries, strict=True))
    store = cache.store(before.fingerprint)
    if before.input == IMPORTED:  # its rows belong to ids, whatever else the turns have
        now = [earlier.get(turn.id, Absent(Cause.NOT_GIVEN)) for turn in corpus.turns]
    else:
        now = gather_inputs(corpus.turns, SETTINGS[before.input].model_validate(before.settings), memo, log).entries
    entries: list[str | Absent] = []
    for turn, entry in zip(corpus.turns, now, strict=True):
        was = earlier.get(turn.id)
        if isinstance(entry, Absent):
            # Deleting the media once they are extracted loses nothing.
            is_gone = entry.cause is Cause.MISSING_FILE or before.input in corpus.absent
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


def discard_changed(plans: Sequence[Plan], memo: FileMemo, log: Log) -> None:
    """A file that was replaced after it was hashed may have left its features under the old content's key."""
    clips = {key: source for plan in plans for key, source in plan.todo.items() if isinstance(source, Clip)}
    contents = _hash_files({clip.path for clip in clips.values()}, memo, log)
    changed = {key: clip for key, clip in clips.items() if isinstance(now := _key(clip, contents), str) and now != key}
    if changed:
        for plan in plans:
            plan.store.discard(changed)
        raise FpkdError(
            f"{next(iter(changed.values())).path} changed during the extraction. "
            "Run the same command again, which recomputes only what changed."
        )


def why_computed(plan: Plan, turns: Sequence[Turn], previous: Index | None, modality: Modality) -> str | None:
    """How the work to do differs from what the previous extraction of the same name did."""
    before = previous.columns.get(modality) if previous else None
    if previous is None or before is None:
        return None
    now = plan.store.fingerprint
    if changed := [name for name, value in now.items() if before.fingerprint.get(name) != value]:
        changed = [name for name in changed if name != "revision" or "model" not in changed]
        if changed == ["decoding"]:
            return "this release reads some files more faithfully than the one that extracted them"
        return "; ".join(f"{name} was {before.fingerprint.get(name)} and is {now[name]}" for name in changed)

    earlier = dict(zip((turn.id for turn in previous.turns), before.entries, strict=True))

    def reason(turn: Turn, key: str | Absent) -> str:
        if turn.id not in earlier:
            return "new"
        if isinstance(earlier[turn.id], Absent):
            return "absent last time"
        if earlier[turn.id] == key:
            return "gone from the cache"
        return "with a changed prompt" if plan.settings.input == "text" else "with a changed clip"

    pairs = zip(turns, plan.inputs.entries, strict=True)
    reasons = Counter(reason(turn, key) for turn, key in pairs if key in plan.todo)
    return ", ".join(f"{counted(count, 'turn')} {reason}" for reason, count in reasons.items())


def _hash_files(paths: Iterable[str], memo: FileMemo, log: Log) -> dict[str, str | Absent]:
    def content(path: str) -> str | Absent:
        try:
            return memo.hash_of(path) if os.path.isfile(path) else Absent(Cause.MISSING_FILE)
        except OSError as error:
            return Absent(Cause.UNREADABLE, str(error.strerror))

    paths = sorted(paths)
    contents, saved = {}, time.monotonic()
    # Unlike an executor, this pool does not make Ctrl-C wait for a long file.
    with ThreadPool(HASHING_THREADS) as pool, log.progress("files", len(paths), "file", wait=2) as bar:
        for path, result in zip(paths, pool.imap(content, paths, 1 + len(paths) // 1000), strict=True):
            contents[path] = result
            bar.update()
            if time.monotonic() - saved >= SHARD_SECONDS:
                memo.save()
                saved = time.monotonic()
    return contents


def require_space(plans: Iterable[Plan], folder: Path) -> tuple[int, int]:
    """The bytes needed and the bytes free."""
    needed = sum(len(plan.todo) * (BYTES_A_VALUE * _values_a_turn(plan) + BYTES_A_TURN) for plan in plans)
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise FpkdError(
            f"The features need about {needed / 1e6:,.0f} MB, and {folder} has {free / 1e6:,.0f} MB free. "
            "Make room, or choose another disk with --cache."
        )
    return needed, free


def _values_a_turn(plan: Plan) -> int:
    if plan.checkpoint.layout:  # a user's own encoder does not say
        return 0
    config = json.loads((plan.checkpoint.folder / "config.json").read_bytes())
    config = config.get("text_config" if plan.settings.input == "text" else "vision_config", config)
    width: int = next((config[name] for name in ("hidden_size", "d_model", "dim", "n_embd") if name in config), 768)
    depth: int = config.get("encoder_layers") or config.get("num_hidden_layers", 12)
    match plan.settings:
        case TextSettings(layers=layers, poolings=poolings):
            return width * (len(layers) if layers else 4) * len(poolings)
        case AudioSettings(layers=layers):
            return width * (len(layers) if layers else depth + 1)
    assert isinstance(plan.settings, VideoSettings)
    return width * plan.settings.frames * plan.settings.grid**2
