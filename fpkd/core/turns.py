"""One turn of a dialogue, in the same shape for every corpus."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

# What a turn has in the raw: words, sound and picture. The presets' three modalities have the same names.
Input = Literal["text", "audio", "video"]
INPUTS: tuple[Input, ...] = get_args(Input)

Split = Literal["train", "dev", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)

DATASET_COLUMN = "dataset"  # in `Turn.extra`, where several are joined
NO_NAME = {"", "unknown", "unk", "na", "n/a", "nan", "null", "none", "?", "-"}  # in place of a speaker's
LANGUAGE_COLUMN = "transcribed_from"  # in `Turn.extra`: the language of words that Whisper heard

Indices = NDArray[np.intp]  # of turns, in their list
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
    recording: str = ""  # a hash of the file with its sound, or else its picture, once `extract` has read that
    label_cell: str = ""  # as it was written, where that is not just the class: it may be a score, or several tags
    soundprint: str = ""  # tells its sound in any format, once `extract` has encoded that

    def clip(self, kind: str) -> Clip | None:
        return {"audio": self.audio, "video": self.video}.get(kind)

    def has(self, kind: str) -> bool:
        """Whether that input was given."""
        return bool(self.text if kind == "text" else (clip := self.clip(kind)) and clip.path)


def folded(name: str) -> str:
    """The same for every spelling of one name, such as `anna`, `Anna` and `Anna.`"""
    return whole_number(unicodedata.normalize("NFKC", " ".join(name.split())).casefold().rstrip("."))


def whole_number(name: str) -> str:
    """`4` for `4.0`, which pandas makes of it in a column with an empty cell."""
    return name[:-2] if name.endswith(".0") and name[:-2].isdecimal() else name


def label_numbers(turns: Sequence[Turn], classes: Sequence[str]) -> NDArray[np.intp]:
    """Each turn's place in `classes`, or -1 where it has none there."""
    places = {name: place for place, name in enumerate(classes)}
    return np.array([places.get(turn.label or "", -1) for turn in turns], np.intp)
