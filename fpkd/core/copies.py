"""Telling turns by their content, so that a copy of a training turn is never scored."""

import bisect
import itertools
import math
import re
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpkd.core.files import digest
from fpkd.core.turns import Turn, folded

MIN_WORDS = 6  # a shorter phrase may well be said twice
MIN_OVERLAP = 0.5  # of the shorter stretch; neighbouring turns of a conversation overlap less
DIGITS = 16  # of a hash
WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|[\w'\u2019]+")  # two characters, in scripts without spaces

PRINT_ALPHABET = string.ascii_letters + string.digits + "+/"
PRINT_LETTERS = 48  # of a soundprint; those of two different sounds agree in one place of 64
MIN_SAME_LETTERS = 14
RUN_LETTERS = 3  # in a row, by which a soundprint is looked up


class Content(NamedTuple):
    key: str  # of the turn's first feature: its sound, or else its face, its prompt or its imported row
    source: str = ""  # a hash of its recording or its words; empty for a phrase too short to be a copy
    start: float = 0.0
    end: float | None = None
    soundprint: str = ""
    is_phrase: bool = False  # too short to be told by its key, which an encoder without context gives it anywhere

    def overlaps(self, other: "Content", share: float = MIN_OVERLAP) -> bool:
        """For two of the same source."""
        ends = [math.inf if part.end is None else part.end for part in (self, other)]
        shorter = min(ends[0] - self.start, ends[1] - other.start)
        return shorter == math.inf or min(ends) - max(self.start, other.start) > share * shorter


def contents_of(turns: Sequence[Turn], keys: Iterable[str]) -> list[Content]:
    """A turn with a clip is known by that alone, as actors say the same lines. A short line is known together with the
    lines before it."""
    earlier: dict[str, list[str]] = defaultdict(list)  # by dialogue, its last few words
    contents = []
    for turn, key in zip(turns, keys, strict=True):
        if clip := turn.audio or turn.video:
            source = digest([turn.recording or clip.path, clip.channel, clip.region])
            contents.append(Content(key[:DIGITS], source[:DIGITS], clip.start, clip.end, turn.soundprint))
        elif own := WORD.findall(folded(turn.text).replace("\u2019", "'")):
            words = own if len(own) >= MIN_WORDS else earlier[turn.dialogue] + own
            earlier[turn.dialogue] = words[-MIN_WORDS:]
            # Several raters' rows of one item have its id in the manifest, though they can't share ours.
            item = turn.extra.get("id (input)") if len(words) < MIN_WORDS else None
            letters = [re.sub(r"\W", "", "".join(part)) for part in (words, own)]  # it's is its, and e-mail is email
            source = digest([item, *letters]) if item or len(words) >= MIN_WORDS else ""
            contents.append(Content(key[:DIGITS], source[:DIGITS], is_phrase=len(own) < MIN_WORDS))
        else:
            contents.append(Content(key[:DIGITS], "" if turn.text else key[:DIGITS]))
    return contents


class _Sounds:
    """Finds soundprints that are alike, without comparing every pair."""

    def __init__(self, contents: Iterable[Content]) -> None:
        self._by_print: dict[str, list[Content]] = defaultdict(list)
        for content in contents:
            if len(content.soundprint) == PRINT_LETTERS:
                self._by_print[content.soundprint].append(content)
        self._prints = list(self._by_print)
        self._letters = _letters("".join(self._prints))
        runs = _runs(self._letters)
        order = runs.argsort(None)
        self._runs, self._owners = runs.ravel()[order], (order // runs.shape[1]).astype(np.int32)

    def like(self, soundprint: str) -> Iterator[Content]:
        if not self._prints or len(soundprint) != PRINT_LETTERS:
            return
        letters = _letters(soundprint)
        runs = _runs(letters)[0]
        firsts = self._runs.searchsorted(runs)
        counts = self._runs.searchsorted(runs, "right") - firsts
        near = self._owners[(firsts - counts.cumsum() + counts).repeat(counts) + np.arange(counts.sum())]
        for number in sorted(set(near[(self._letters[near] == letters).sum(1) >= MIN_SAME_LETTERS].tolist())):
            yield from self._by_print[self._prints[number]]


def _letters(soundprints: str) -> NDArray[np.uint8]:
    return np.frombuffer(soundprints.encode("ascii", "replace"), np.uint8).reshape(-1, PRINT_LETTERS)


def _runs(letters: NDArray[np.uint8]) -> NDArray[np.int32]:
    """One number for each run of letters together with its place."""
    count = PRINT_LETTERS - RUN_LETTERS + 1
    runs = np.arange(count, dtype=np.int32)
    for offset in range(RUN_LETTERS):
        runs = runs << 8 | letters[:, offset : offset + count]
    return runs


class Seen:
    """Some turns' contents, to look for copies among."""

    def __init__(self, contents: Iterable[Content]) -> None:
        self.keys: set[str] = set()
        self._telling_keys: set[str] = set()
        self._by_source: dict[str, list[Content]] = defaultdict(list)
        for content in sorted(set(contents), key=lambda content: content.start):
            self.keys |= {content.key} - {""}
            self._telling_keys |= set() if content.is_phrase else {content.key} - {""}
            self._by_source[content.source].append(content)
        self._reach = {  # the latest end so far, which tells how far back to look
            source: list(itertools.accumulate((math.inf if c.end is None else c.end for c in own), max))
            for source, own in self._by_source.items()
        }
        self._sounds = _Sounds(itertools.chain(*self._by_source.values()))

    def copies_of(self, content: Content) -> Iterator[Content]:
        """Stretches of one recording that overlap at all are judged by their times, and others by their sound."""
        yield from self._overlapping(content)
        for other in self._sounds.like(content.soundprint):
            if other.source != content.source or not other.overlaps(content, 0):
                yield other

    def _overlapping(self, content: Content) -> Iterator[Content]:
        if not content.source or content.source not in self._reach:
            return
        own = self._by_source[content.source]
        for place in range(bisect.bisect_right(self._reach[content.source], content.start), len(own)):
            if content.end is not None and own[place].start >= content.end:
                return
            if own[place].overlaps(content):
                yield own[place]

    def __contains__(self, content: Content) -> bool:
        return bool(content.source) and (content.key in self._telling_keys or any(self.copies_of(content)))
