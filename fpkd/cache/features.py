"""What one modality of one turn comes to: a feature, or the reason why there is none."""

import json
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Feature:
    values: NDArray[np.float16]  # text and audio: [layers, width]; video: [frames, regions, width]
    mask: NDArray[np.bool_] | None = None  # video: [frames], true where the tracked face is in view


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
        return Absent(Cause.NOT_FINITE, "try --precision float32")
    return result


def digest(content: Any) -> str:
    """32 hex digits that stand for any JSON value: a turn's key, or an encoder's fingerprint."""
    return xxhash.xxh3_128_hexdigest(json.dumps(content, sort_keys=True).encode())
