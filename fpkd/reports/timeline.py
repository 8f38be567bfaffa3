"""Where a dialogue's turns lie on its timeline: by the clock where they share one, or else in spoken order."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from fpkd.prediction.results import PredictedTurn
from fpkd.reports.page import clock

MOST_TICKS = 6
CLOCK_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800)  # seconds; beyond them, whole hours


class Mark(NamedTuple):
    number: int  # the turn's, on the page
    turn: PredictedTurn
    left: float  # percent
    width: float


class Timeline(NamedTuple):
    lanes: dict[str, list[Mark]]  # by speaker
    ticks: list[tuple[float, str]]  # percent, and label
    is_timed: bool


def timeline(turns: Mapping[int, PredictedTurn]) -> Timeline:
    spans = [(t.start or 0.0, t.end) for t in turns.values() if t.end is not None and t.end > (t.start or 0.0)]
    is_timed = len(spans) == len(turns) and len({turn.file for turn in turns.values()}) == 1
    if not is_timed:
        spans = [(place + 0.5, place + 1.5) for place in range(len(turns))]  # around the turn's number
    first, last = min(start for start, _ in spans), max(end for _, end in spans)
    scale = 100 / (last - first)

    lanes = defaultdict(list)
    for (number, turn), (start, end) in zip(turns.items(), spans, strict=True):
        lanes[turn.speaker].append(Mark(number, turn, (start - first) * scale, (end - start) * scale))

    least = (last - first) / MOST_TICKS
    steps = CLOCK_STEPS if is_timed else [digit * 10**power for power in range(6) for digit in (1, 2, 5)]
    step = next((step for step in steps if step >= least), 3600 * math.ceil(least / 3600))
    ticks = range(math.ceil(first / step) * step, math.floor(last) + 1, step)
    return Timeline(dict(lanes), [((at - first) * scale, clock(at) if is_timed else str(at)) for at in ticks], is_timed)
