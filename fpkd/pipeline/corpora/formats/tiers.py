"""What ELAN's and Praat's files have in common: tiers of annotations, and which turn an annotation is about."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# The tiers that fpkd writes. The first two are followed by @ and the name of their speaker's tier.
PREDICTED = "fpkd emotion"  # for people to correct
ORIGINAL = "fpkd original"  # the same with its confidence, by which corrections are told
RECORDING = "fpkd recording"  # the media's path, in a TextGrid, which has no links
UNKNOWN_SPEAKER = "unknown speaker"
NO_WORDS = "(no words)"


class Annotation(NamedTuple):
    start: float
    end: float  # the same, for a point
    text: str

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def overlap(self, other: "Annotation") -> float:
        return max(0.0, min(self.end, other.end) - max(self.start, other.start))

    def likeness(self, other: "Annotation") -> float:
        """The time that they share, over the time that they span."""
        return self.overlap(other) / (max(self.end, other.end) - min(self.start, other.start) or 1)


@dataclass(eq=False)
class Tier:
    name: str
    annotations: list[Annotation]  # in order of time
    participant: str = ""
    parent: str = ""  # the independent tier that it hangs from, at any depth
    is_coded: bool = False  # it has points or a controlled vocabulary, and so no speech

    @property
    def values(self) -> list[str]:
        return [annotation.text for annotation in self.annotations if annotation.text]


class Link(NamedTuple):
    paths: list[str]  # where one recording may be, the likeliest first
    offset: float = 0.0  # the time in it at which the annotations' clock starts


@dataclass
class Document:
    tiers: list[Tier]
    links: list[Link] = field(default_factory=list)
    author: str | None = None  # None in a format that names none

    @property
    def is_ours(self) -> bool:
        """Written by fpkd, and not a user's file into which its tiers were merged."""
        names = [tier.name for tier in self.tiers]
        return self.author in (None, "fpkd") and bool(names) and f"{PREDICTED}@{names[0]}" in names


class Timeline:
    """Turns, which may overlap, in order of their starts."""

    def __init__(self, turns: Sequence[Annotation]) -> None:
        self._turns = turns
        self._starts = [turn.start for turn in turns]
        self._reach = list(itertools.accumulate((turn.end for turn in turns), max))

    def about(self, annotation: Annotation) -> list[int]:
        """The turns that it mostly covers, or else the one in which it mostly lies."""
        turns = self._turns
        near = range(bisect.bisect_right(self._reach, annotation.start), bisect.bisect(self._starts, annotation.end))
        near_enough = [n for n in near if turns[n].end > annotation.start]
        if not near_enough:
            return []
        if not annotation.seconds:
            return [min(near_enough, key=lambda n: abs(turns[n].start + turns[n].end - 2 * annotation.start))]
        best = max(near_enough, key=lambda n: annotation.likeness(turns[n]))
        covered = [n for n in near_enough if 2 * annotation.overlap(turns[n]) > turns[n].seconds]
        if annotation.likeness(turns[best]) > 0.5:  # it is that turn's, and not also an interjection's
            return [
                n
                for n in covered
                if turns[n][:2] == turns[best][:2] or 2 * turns[n].overlap(turns[best]) <= turns[n].seconds
            ]
        return covered or ([best] if 2 * annotation.overlap(turns[best]) > annotation.seconds else [])


def dominant(turn: Annotation, annotations: Sequence[Annotation]) -> list[str]:
    """The values that hold for most of the turn, or else all of them."""
    seconds: dict[str, float] = defaultdict(float)
    for annotation in annotations:
        seconds[annotation.text] += annotation.overlap(turn)
    return [text for text, own in seconds.items() if 2 * own > turn.seconds + 1e-6] or list(seconds)
