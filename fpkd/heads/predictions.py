"""What a run predicts: probabilities as arrays, a turn with its emotion, and the table of such turns."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fpkd.core.modalities import Modality
from fpkd.core.spreadsheet import write_csv
from fpkd.core.turns import Turn

DECIMALS = 6
FIRST_COLUMNS = ("id", "dialogue", "speaker", "start", "end", "text")


@dataclass(frozen=True)
class Probabilities:
    """With a row for every turn, which is zero unless it was predicted. Each seed is the mean of its folds."""

    by_seed: NDArray[np.float32]  # [seeds, turns, classes]
    students: dict[Modality, NDArray[np.float32]]  # the same, from each student's own classifier
    attention: dict[Modality, NDArray[np.float32]]  # FPA's mean weights, [turns, frames, regions], if asked for

    @functools.cached_property
    def mean(self) -> NDArray[np.float64]:
        """`[turns, classes]`"""
        return np.asarray(self.by_seed.mean(0, dtype=float))


@dataclass(frozen=True, slots=True)
class FaceView:
    """One frame of the face that the encoder saw."""

    jpeg: bytes
    weights: list[float] | None  # FPA's, by region, row by row; a turn's add up to 1. None for a head without FPA


@dataclass(frozen=True, slots=True)
class Explanation:
    # How far the predicted emotion's probability falls when a modality is hidden, here and in the context: -1 to 1.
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
    emotion: str | None  # None for a turn with no modality
    confidence: float | None
    probabilities: dict[str, float]  # empty where there is no emotion
    modalities: list[Modality]  # those that it had
    masked: dict[Modality, str] = field(default_factory=dict)  # why each of the run's others is absent
    transcribed_from: str | None = None  # the language that Whisper heard, where the text is Whisper's
    file: str | None = None  # the video, or else the sound
    extra: dict[str, str] = field(default_factory=dict)  # a manifest's other columns
    explanation: Explanation | None = None

    @classmethod
    def of(cls, turn: Turn, probabilities: Iterable[tuple[str, float]], modalities: list[Modality]) -> Self:
        rounded = {name: round(share, DECIMALS) for name, share in probabilities}
        emotion, clip = max(rounded, key=rounded.__getitem__, default=None), turn.video or turn.audio
        return cls(
            id=turn.id,
            dialogue=turn.dialogue,
            speaker=turn.speaker,
            start=clip.start if clip and (clip.start or clip.end) else None,
            end=clip.end if clip else None,
            text=turn.text,
            emotion=emotion,
            confidence=rounded[emotion] if emotion else None,
            probabilities=rounded,
            modalities=modalities,
            file=clip.path or None if clip else None,
            extra=turn.extra,
        )


def write_table(
    path: Path,
    turns: Sequence[PredictedTurn],
    classes: Sequence[str],
    *,
    before: Mapping[str, Sequence[object]] | None = None,
    after: Sequence[str] = (),
) -> None:
    """As CSV. The columns `before` stand before the emotion, and the fields `after` follow the modalities."""
    before = before or {}
    header = [
        *FIRST_COLUMNS,
        *before,
        "emotion",
        "confidence",
        *(f"p_{name}" for name in classes),
        "modalities",
        *after,
    ]
    extras = list(dict.fromkeys(column for turn in turns for column in turn.extra))
    rows = (
        [
            *(getattr(turn, column) for column in FIRST_COLUMNS),
            *(cells[row] for cells in before.values()),
            *(turn.emotion, turn.confidence, *map(turn.probabilities.get, classes), "+".join(turn.modalities)),
            *(getattr(turn, column) for column in after),
            *map(turn.extra.get, extras),
        ]
        for row, turn in enumerate(turns)
    )
    write_csv(path, [*header, *(f"{column} (input)" if column in header else column for column in extras)], rows)
