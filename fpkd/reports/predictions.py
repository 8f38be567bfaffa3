"""The page of `fpkd predict`: who showed which emotion when, and what moved each prediction."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from fpkd.heads.predictions import FaceView, PredictedTurn
from fpkd.prediction.outputs import Prediction
from fpkd.reports.page import clock, data_url, emotion_colours, overlay, render, require_page_path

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


class Section(NamedTuple):
    """A dialogue, or all the turns that are a dialogue by themselves."""

    title: str
    turns: dict[int, PredictedTurn]  # by their number on the page
    timeline: Timeline | None


class Frame(NamedTuple):
    crop: str
    overlay: str | None
    share: float | None  # of the turn's FPA weights


def write_page(prediction: Prediction, path: Path) -> None:
    turns = prediction.turns
    views = [view for turn in turns if turn.explanation for view in turn.explanation.faces if view]
    require_page_path(path, faces=bool(views))
    render(
        "predictions.html",
        path,
        script="player.js",
        prediction=prediction,
        colours=emotion_colours(prediction.classes),
        counts=Counter(name for turn in turns for name in (_shown(prediction, turn) if turn.summary else [None])),
        shown=partial(_shown, prediction),
        languages=Counter(turn.transcribed_from for turn in turns if turn.transcribed_from),
        has_weights=any(view.weights for view in views),
        sections=_sections(turns),
        frames=_frames,
        url=cache(partial(_relative_url, path.parent.resolve())),
    )


def _shown(prediction: Prediction, turn: PredictedTurn) -> dict[str, float]:
    """What was predicted of the turn, the most telling first, each with its strength from 0 to 1."""
    if turn.scores:
        ranges = prediction.ranges
        return {
            name: (value - ranges[name][0]) / (ranges[name][1] - ranges[name][0]) for name, value in turn.scores.items()
        }
    return {name: turn.probabilities[name] for name in ([turn.emotion] if turn.emotion else turn.tags)}


def _sections(turns: Sequence[PredictedTurn]) -> list[Section]:
    dialogues: dict[str, dict[int, PredictedTurn]] = defaultdict(dict)
    for number, turn in enumerate(turns, 1):
        dialogues[turn.dialogue][number] = turn
    sections = [Section(name, own, timeline(own)) for name, own in dialogues.items() if len(own) > 1]
    if alone := {number: turn for own in dialogues.values() if len(own) == 1 for number, turn in own.items()}:
        sections.append(Section("Single turns", alone, None))
    return sections


def _frames(views: Sequence[FaceView | None]) -> list[Frame | None]:
    regions = sum(len(view.weights) for view in views if view and view.weights)

    def frame(view: FaceView) -> Frame:
        if not view.weights or math.isqrt(len(view.weights)) ** 2 != len(view.weights):  # its regions are no grid
            return Frame(data_url(view.jpeg), None, None)
        return Frame(data_url(view.jpeg), data_url(overlay(view.weights, 1 / regions), "png"), sum(view.weights))

    return [frame(view) if view else None for view in views]


def _relative_url(folder: Path, file: str) -> str:
    """It goes on working when the page and the recordings are moved together."""
    path = Path(file)
    return quote(os.fsencode(Path(os.path.relpath(path.parent.resolve() / path.name, folder)).as_posix()))
