"""The page of `fpkd predict`: who showed which emotion when, and what moved each prediction."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from fpkd.prediction.results import FaceView, PredictedTurn, Prediction
from fpkd.reports.colours import emotion_colours
from fpkd.reports.page import render, require_page_path
from fpkd.reports.pictures import data_url, overlay
from fpkd.reports.timeline import Timeline, timeline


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
        counts=Counter(turn.emotion for turn in turns),
        languages=Counter(turn.transcribed_from for turn in turns if turn.transcribed_from),
        has_weights=any(view.weights for view in views),
        sections=_sections(turns),
        frames=_frames,
        url=cache(partial(_relative_url, path.parent.resolve())),
    )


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
        if not view.weights:
            return Frame(data_url(view.jpeg), None, None)
        return Frame(data_url(view.jpeg), data_url(overlay(view.weights, 1 / regions), "png"), sum(view.weights))

    return [frame(view) if view else None for view in views]


def _relative_url(folder: Path, file: str) -> str:
    """It goes on working when the page and the recordings are moved together."""
    path = Path(file)
    return quote(os.fsencode(Path(os.path.relpath(path.parent.resolve() / path.name, folder)).as_posix()))
