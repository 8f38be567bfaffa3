"""One turn of a dialogue, in the same shape for every corpus."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from fpkd.errors import FpkdError, require_choice

Modality = Literal["text", "audio", "video"]
MODALITIES: tuple[Modality, ...] = get_args(Modality)

Split = Literal["train", "dev", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)

Region = tuple[float, float, float, float]  # left, top, right, bottom, as shares of the upright picture


@dataclass(frozen=True, slots=True)
class Clip:
    """A stretch of a media file, in seconds from its beginning. With no end, it runs to the end of the file."""

    path: str
    start: float = 0.0
    end: float | None = None
    region: Region | None = None
    channel: int | None = None  # the one to hear, from 1; by default they are mixed


@dataclass(frozen=True, slots=True)
class Turn:
    id: str
    dialogue: str
    speaker: str = ""  # empty where unknown
    text: str = ""
    audio: Clip | None = None
    video: Clip | None = None
    label: str | None = None  # a turn with no label is context: it is never trained on or scored
    split: Split | None = None
    extra: dict[str, str] = field(default_factory=dict)  # the corpus's other columns

    def clip(self, modality: Modality) -> Clip | None:
        return {"audio": self.audio, "video": self.video}.get(modality)


def folded(name: str) -> str:
    """The same for every spelling of one name, such as `anna`, `Anna` and `Anna.`"""
    return unicodedata.normalize("NFKC", " ".join(name.split())).casefold().rstrip(".")


def label_numbers(turns: Sequence[Turn], classes: Sequence[str]) -> NDArray[np.intp]:
    """Each turn's place in `classes`, or -1 where it has none there."""
    places = {name: place for place, name in enumerate(classes)}
    return np.array([places.get(turn.label or "", -1) for turn in turns], np.intp)


def parse_modalities(names: str | Iterable[str]) -> tuple[Modality, ...]:
    """From `"audio,text"` or `["audio", "text"]`, in the standard order."""
    parts = names.split(",") if isinstance(names, str) else names
    chosen = [part.strip().lower() for part in parts if part.strip()]
    for name in chosen:
        require_choice("modality", name, MODALITIES)
    if not chosen:
        raise FpkdError(f"Name at least one modality: {', '.join(MODALITIES)}.")
    return tuple(modality for modality in MODALITIES if modality in chosen)
