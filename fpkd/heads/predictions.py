"""What a run predicts: its outputs as arrays, a turn with its prediction, and the table of such turns."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fpkd.core.modalities import Modality
from fpkd.core.spreadsheet import write_csv
from fpkd.core.turns import Turn

DECIMALS = 6
NO_TAGS = "none"
FIRST_COLUMNS = ("id", "dialogue", "speaker", "start", "end", "text")


@dataclass(frozen=True)
class RunOutputs:
    """With a row for every turn, which is zero unless it was predicted. Each seed is the mean of its folds."""

    by_seed: NDArray[np.float32]  # [seeds, turns, the task's width]
    students: dict[Modality, NDArray[np.float32]]  # the same, from each student's own classifier
    attention: dict[Modality, NDArray[np.float32]]  # FPA's mean weights, [turns, frames, regions], if asked for

    @functools.cached_property
    def mean(self) -> NDArray[np.float64]:
        """`[turns, width]`"""
        return np.asarray(self.by_seed.mean(0, dtype=float))


@dataclass(frozen=True, slots=True)
class FaceView:
    """One frame of the face that the encoder saw."""

    jpeg: bytes
    weights: list[float] | None  # FPA's, by region, row by row; a turn's add up to 1. None for a head without FPA


@dataclass(frozen=True, slots=True)
class Explanation:
    # How far the highest probability falls, or the scores move, when a modality is hidden from the dialogue: -1 to 1.
    influence: dict[Modality, float]
    faces: list[FaceView | None]  # by frame, None where the face is out of view; empty with no face


@dataclass(frozen=True, slots=True)
class PredictedTurn:
    id: str
    dialogue: str
    speaker: str  # empty where unknown
    start: float | None  # seconds; None for a turn that is not cut from a longer file
    end: float | None
    text: str
    emotion: str | None  # None for a turn with no modality, and for a run of tags or scores
    confidence: float | None
    probabilities: dict[str, float]  # of the classes or tags
    modalities: list[Modality]  # those that it had
    masked: dict[Modality, str] = field(default_factory=dict)  # why each of the run's others is absent
    transcribed_from: str | None = None  # the language that Whisper heard, where the text is Whisper's
    file: str | None = None  # the video, or else the sound
    extra: dict[str, str] = field(default_factory=dict)  # a manifest's other columns
    explanation: Explanation | None = None
    tags: list[str] = field(default_factory=list)  # the most probable first
    scores: dict[str, float] = field(default_factory=dict)

    @property
    def summary(self) -> str | None:
        """The prediction in a few words, whatever the task. None where there is none."""
        scores = ", ".join(f"{name}={value:.3g}" for name, value in self.scores.items())
        return self.emotion or scores or "+".join(self.tags) or (NO_TAGS if self.probabilities else None)

    @classmethod
    def of(cls, turn: Turn, predicted: Mapping[str, Any], modalities: list[Modality]) -> Self:
        """`predicted` is what the task makes of the turn's outputs, or empty."""
        clip = turn.video or turn.audio
        # A turn without media has its times among its other columns.
        times = {edge: float(turn.extra[edge]) for edge in ("start", "end") if edge in turn.extra}
        return cls(
            id=turn.id,
            dialogue=turn.dialogue,
            speaker=turn.speaker,
            start=clip.start if clip and (clip.start or clip.end) else times.get("start"),
            end=clip.end if clip else times.get("end"),
            text=turn.text,
            modalities=modalities,
            file=clip.path or None if clip else None,
            extra={column: cell for column, cell in turn.extra.items() if column not in times},
            **{"emotion": None, "confidence": None, "probabilities": {}, **predicted},
        )


def rounded(names: Iterable[str], probabilities: Iterable[float]) -> dict[str, float]:
    return {name: round(share, DECIMALS) for name, share in zip(names, probabilities, strict=True)}


def probability_columns(names: Iterable[str]) -> dict[str, Callable[[PredictedTurn], object]]:
    def cell(name: str) -> Callable[[PredictedTurn], object]:
        return lambda turn: turn.probabilities.get(name)

    return {f"p_{name}": cell(name) for name in names}


def write_table(
    path: Path,
    turns: Sequence[PredictedTurn],
    predicted: Mapping[str, Callable[[PredictedTurn], object]],
    *,
    before: Mapping[str, Sequence[object]] | None = None,
    after: Sequence[str] = (),
) -> None:
    """As CSV. The columns `before` stand before the `predicted` ones, and the fields `after` follow the modalities."""
    before = before or {}
    header = [*FIRST_COLUMNS, *before, *predicted, "modalities", *after]
    extras = list(dict.fromkeys(column for turn in turns for column in turn.extra))
    rows = (
        [
            *(getattr(turn, column) for column in FIRST_COLUMNS),
            *(cells[row] for cells in before.values()),
            *(cell(turn) for cell in predicted.values()),
            "+".join(turn.modalities),
            *(getattr(turn, column) for column in after),
            *map(turn.extra.get, extras),
        ]
        for row, turn in enumerate(turns)
    )
    write_csv(path, [*header, *(f"{column} (input)" if column in header else column for column in extras)], rows)
