"""What must hold between a manifest's rows, and between them and their files. Turns are keyed by their lines."""

import functools
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fpkd.cache.memo import FileMemo
from fpkd.core.turns import Clip, Turn
from fpkd.pipeline.corpora.tables import Faults

END_SLACK_SECONDS = 2  # rounded times and a last subtitle run a little over


def check_ids(turns: Mapping[int, Turn], faults: Faults) -> None:
    lines: dict[str, int] = {}
    for line, turn in turns.items():
        if lines.setdefault(turn.id, line) != line:
            faults.add(line, "the id {!r} is also on {}", turn.id, faults.where(lines[turn.id]))


def check_order(turns: Mapping[int, Turn], faults: Faults) -> None:
    """Turns may overlap, but one that is over when a row above it begins is out of place, in whichever channel."""
    latest: dict[tuple[str, str], tuple[int, Clip]] = {}
    for line, turn in turns.items():
        found = set()
        for clip in filter(None, (turn.audio, turn.video)):
            other, above = latest.get((turn.dialogue, clip.path), (line, clip))
            if clip.start < above.start and clip.end is not None and clip.start <= clip.end <= above.start:
                found.add((line, "this turn ends before {} starts; put a dialogue's rows in spoken order", other))
            elif clip.start != above.start and (clip if clip.start < above.start else above).end is None:
                first, second = (line, other) if clip.start < above.start else (other, line)
                found.add((first, "this turn has no end, so it would run on through {}; give it one", second))
            elif clip.start < above.start:
                continue
            latest[turn.dialogue, clip.path] = line, clip
        for at, kind, other in found:
            faults.add(at, kind, faults.where(other))


def check_numbering(turns: Mapping[int, Turn], faults: Faults) -> None:
    """MELD's column Utterance_ID shows the order where there are no times."""
    above: dict[str, tuple[int, float]] = {}
    for line, turn in turns.items():
        for column, cell in turn.extra.items():
            if column.lower() == "utterance_id" and cell.isdecimal():
                other, number = above.get(turn.dialogue, (0, 0))
                if float(cell) < number:
                    kind = "its {} is lower than on {}; put a dialogue's rows in spoken order"
                    faults.add(line, kind, column, faults.where(other))
                above[turn.dialogue] = line, float(cell)


def check_files(turns: Mapping[int, Turn], memo: FileMemo | None, faults: Faults) -> None:
    """Times and channels against the files' headers. A missing or unreadable file is dealt with later."""

    known = functools.cache(functools.partial(fact_of, memo=memo))
    for line, turn in turns.items():
        for clip in {clip.path: clip for clip in (turn.video, turn.audio) if clip}.values():
            if not (clip.start or clip.end or clip.channel):
                continue
            seconds, channels = known(clip.path, "stated extent") or (None, None)
            needed = max(clip.start, (clip.end or 0) - END_SLACK_SECONDS)
            if seconds and needed > seconds and needed > (seconds := known(clip.path, "counted length") or math.inf):
                edge, time = ("starts", clip.start) if clip.start > seconds else ("ends", clip.end)
                kind = "this turn {} at {:g} s, past the end of {} ({:.2f} s); times are in seconds from its beginning"
                faults.add(line, kind, edge, time, Path(clip.path), seconds)
            if channels and (clip.channel or 0) > channels:
                faults.add(line, "there is no channel {} in {}, which has {}", clip.channel, Path(clip.path), channels)


def fact_of(path: str, fact: str, memo: FileMemo | None) -> Any:
    """Its "stated extent" or its "counted length". None for a file that can't be read."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    return memo.recall(path, fact, lambda _: _find(path, fact)) if memo else _find(path, fact)


def _find(path: str, fact: str) -> object:
    from fpkd.pipeline.media.container import extent, sure_duration  # an unchanged rerun never imports PyAV

    return extent(path) if fact == "stated extent" else sure_duration(path)


def check_splits(turns: Mapping[int, Turn], faults: Faults) -> None:
    """Expects each turn to have its dialogue's split, if it has none of its own."""
    splits: dict[str, str] = {}
    for line, turn in turns.items():
        if turn.split and splits.setdefault(turn.dialogue, turn.split) != turn.split:
            kind = "the dialogue {!r} is in both {} and {}; give each split its own dialogues"
            faults.add(line, kind, turn.dialogue, splits[turn.dialogue], turn.split)
    for line, turn in turns.items():
        if splits and turn.label and not turn.split:
            faults.add(line, "this labelled turn has no split; give one to all labelled turns or to none")
