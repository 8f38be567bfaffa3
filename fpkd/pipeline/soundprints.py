"""Giving each turn of an extraction its soundprint, with as little decoding as can be."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from fpkd.cache.index import Index
from fpkd.cache.memo import FileMemo
from fpkd.core.features import Absent
from fpkd.core.log import Log
from fpkd.core.machine import usable_cores
from fpkd.core.turns import Clip, Turn
from fpkd.pipeline.plan import Plan
from fpkd.pipeline.workers.decoding import DecoderPool, jobs_for

MAX_DECODERS = 8


def with_soundprints(
    turns: Sequence[Turn],
    plans: Iterable[Plan],
    fresh: Mapping[str, str],
    previous: Index | None,
    memo: FileMemo,
    log: Log,
) -> tuple[list[Turn], bool]:
    """For turns that have their `recording`. `fresh` are the soundprints, by key, of what was just encoded.

    Also returns whether no clip is left to try again.
    """
    earlier = {_stretch(turn): turn.soundprint for turn in (previous.turns if previous else ()) if turn.soundprint}
    keys = {
        place: key
        for plan in plans
        if plan.settings.input == "audio"
        for place, key in enumerate(plan.inputs.entries)
        if isinstance(key, str) and key in plan.store.rows
    }
    clips = {key: clip for place, key in keys.items() if (clip := turns[place].audio)}
    known = {key: own for place, key in keys.items() if (own := earlier.get(_stretch(turns[place])))}
    files = jobs_for(clips)
    for file in files:
        with contextlib.suppress(OSError):  # it has gone since it was encoded
            known |= memo.soundprints(file.path)
    known |= fresh
    known |= _decoded({key: clip for key, clip in clips.items() if key not in known}, log)
    for file in files:
        with contextlib.suppress(OSError):
            memo.add_soundprints(file.path, {key: known[key] for key in file.clips if key in known})
    memo.save()
    return [
        replace(turn, soundprint=known.get(keys.get(place, "")) or earlier.get(_stretch(turn), ""))
        for place, turn in enumerate(turns)
    ], clips.keys() <= known.keys()


def _stretch(turn: Turn) -> Clip | None:
    return (clip := turn.audio) and Clip(turn.recording, clip.start, clip.end, clip.region, clip.channel)


def _decoded(clips: Mapping[str, Clip], log: Log) -> dict[str, str]:
    """For sound that was encoded before, as by an extraction that was stopped. It is empty where none can be had."""
    found: dict[str, str] = {}
    if not clips:
        return found
    with contextlib.closing(DecoderPool(min(usable_cores(), MAX_DECODERS))) as pool:
        pool.soundprints = found
        with pool.decode(jobs_for(clips)) as sounds, log.progress("soundprints", len(clips), wait=2) as bar:
            for key, sound in sounds:
                if isinstance(sound, Absent) and sound.cause.is_lasting:
                    found[key] = ""
                bar.update()
    return found
