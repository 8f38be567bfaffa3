"""Features, and the causes for which a turn's may be absent."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fpkd.core.modalities import Modality
from fpkd.core.turns import Indices

Values = NDArray[np.floating[Any]]  # float16 from a pretrained model; float32 for measures, with NaN for an empty cell


@dataclass(frozen=True, slots=True)
class Feature:
    """One turn's, in one of the layouts."""

    values: Values
    mask: NDArray[np.bool_] | None = None  # along the first axis, such as the frames with the face in view; or all true

    @property
    def full_mask(self) -> NDArray[np.bool_]:
        return np.ones(len(self.values), bool) if self.mask is None else self.mask


class Cause(StrEnum):
    NOT_GIVEN = "not given"
    MISSING_FILE = "missing file"
    UNREADABLE = "unreadable file"
    CORRUPT = "corrupt file"
    DECODER_FAILED = "decoder crashed or hung"
    OUT_OF_RANGE = "past the end of the file"
    NO_STREAM = "no such track in the file"
    TOO_SHORT = "too short"
    TOO_LARGE = "past a limit"
    SILENT = "silent"
    NO_SPEECH = "no speech"
    NO_FACE = "no face"
    NOT_FINITE = "features overflowed"
    FORGOTTEN = "drew on a forgotten turn"

    @property
    def is_lasting(self) -> bool:
        """Whether the same content always ends this way. The cache remembers such causes and retries the rest."""
        return self not in (Cause.MISSING_FILE, Cause.UNREADABLE, Cause.DECODER_FAILED)

    @property
    def is_file_fault(self) -> bool:
        """Whether many of these suggest a wrong folder or a broken copy."""
        return not self.is_lasting or self in (Cause.CORRUPT, Cause.OUT_OF_RANGE)


@dataclass(frozen=True, slots=True)
class Absent:
    cause: Cause
    detail: str = ""


def if_finite(result: Feature | Absent) -> Feature | Absent:
    if isinstance(result, Feature) and not np.isfinite(result.values).all():
        return Absent(Cause.NOT_FINITE, "try --precision bfloat16 or float32")
    return result


class Features(NamedTuple):
    """Many turns'."""

    values: Values  # [turns, ...]
    mask: NDArray[np.bool_]  # the first two axes of the values; where it is false, the values mean nothing

    @property
    def present(self) -> NDArray[np.bool_]:
        return np.asarray(self.mask.any(axis=1))

    def rows(self, turns: Indices) -> "Features":
        return Features(self.values[turns], self.mask[turns])


class FeatureSource(Protocol):
    """Where a run's heads get their features: an extraction in the cache, or features that were just computed."""

    def read(self, modality: Modality, turns: Indices) -> Features | None:
        """None if no turn at all has that modality."""


def measured(values: NDArray[np.float32], mask: NDArray[np.bool_] | None = None) -> Feature | Absent:
    """Measures, in which NaN is an empty cell. A frame or layer with no number at all is masked."""
    known = ~np.isnan(values).reshape(len(values), -1).all(1) & (True if mask is None else np.asarray(mask, bool))
    if np.isinf(values).any():
        return Absent(Cause.NOT_FINITE)
    return Feature(values, known) if known.any() else Absent(Cause.NOT_GIVEN)
