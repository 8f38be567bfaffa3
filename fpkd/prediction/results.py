"""What a prediction comes to."""

from dataclasses import dataclass, field
from pathlib import Path

from fpkd.cache.turn import Modality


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
    masked: dict[Modality, str] = field(default_factory=dict)  # why it lacks each of the run's others
    transcribed_from: str | None = None  # the language that Whisper heard, where the text is Whisper's
    file: str | None = None  # the video, or else the sound
    extra: dict[str, str] = field(default_factory=dict)  # a manifest's other columns
    explanation: Explanation | None = None


@dataclass(frozen=True)
class Prediction:
    run: Path
    classes: list[str]
    modalities: list[Modality]  # the run's
    turns: list[PredictedTurn]
    failed: dict[str, str] = field(default_factory=dict)  # a folder's files that gave no turns, and why
    notices: list[str] = field(default_factory=list)
    out: Path | None = None
    seconds: float = 0.0
