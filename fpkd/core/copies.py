"""Telling turns by their content, so that a copy of a training turn is never scored."""

import bisect
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fpkd.core.files import digest
from fpkd.core.turns import Turn, folded

MIN_WORDS = 6  # a shorter phrase may well be said twice
MIN_OVERLAP = 0.5  # of the shorter stretch; neighbouring turns of a conversation overlap less
DIGITS = 16  # of a hash
WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|[\w'\u2019]+")  # two characters, in scripts without spaces


class Content(NamedTuple):
    key: str  # of the turn's first feature: its sound, or else its face, its prompt or its imported row
    source: str = ""  # a hash of its recording or its words; empty for a phrase too short to be a copy
    start: float = 0.0
    end: float | None = None

    def overlaps(self, other: "Content") -> bool:
        """For two of the same source."""
        ends = [math.inf if part.end is None else part.end for part in (self, other)]
        shorter = min(ends[0] - self.start, ends[1] - other.start)
        return shorter == math.inf or min(ends) - max(self.start, other.start) > MIN_OVERLAP * shorter


def contents_of(turns: Sequence[Turn], keys: Iterable[str]) -> list[Content]:
    """A turn with a clip is known by that alone, as actors say the same lines. A short line is known together with the
    lines before it."""
    earlier: dict[str, list[str]] = defaultdict(list)  # by dialogue, its last few words
    contents = []
    for turn, key in zip(turns, keys, strict=True):
        if clip := turn.audio or turn.video:
            source = digest([turn.recording or clip.path, clip.channel, clip.region])
            contents.append(Content(key[:DIGITS], source[:DIGITS], clip.start, clip.end))
        elif own := WORD.findall(folded(turn.text).replace("\u2019", "'")):
            words = own if len(own) >= MIN_WORDS else earlier[turn.dialogue] + own
            earlier[turn.dialogue] = words[-MIN_WORDS:]
            contents.append(
                Content(key[:DIGITS], digest([words, len(own)])[:DIGITS] if len(words) >= MIN_WORDS else "")
            )
        else:
            contents.append(Content(key[:DIGITS], "" if turn.text else key[:DIGITS]))
    return contents


class Seen:
    """Some turns' contents, to look for copies among."""

    def __init__(self, contents: Iterable[Content]) -> None:
        self.keys: set[str] = set()
        self._by_source: dict[str, list[Content]] = defaultdict(list)
        for content in sorted(set(contents), key=lambda content: content.start):
            self.keys |= {content.key} - {""}
            self._by_source[content.source].append(content)
        self._reach = {  # the latest end so far, which tells how far back to look
            source: list(itertools.accumulate((math.inf if c.end is None else c.end for c in own), max))
            for source, own in self._by_source.items()
        }

    def copies_of(self, content: Content) -> Iterator[Content]:
        if not content.source or content.source not in self._reach:
            return
        own = self._by_source[content.source]
        for place in range(bisect.bisect_right(self._reach[content.source], content.start), len(own)):
            if content.end is not None and own[place].start >= content.end:
                return
            if own[place].overlaps(content):
                yield own[place]

    def __contains__(self, content: Content) -> bool:
        return bool(content.source) and (content.key in self.keys or any(self.copies_of(content)))
