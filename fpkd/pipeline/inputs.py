"""What the decoders hand to the encoders."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpkd.core.features import Absent

SAMPLE_RATE = 16_000  # Hz
MIN_SAMPLES = SAMPLE_RATE * 25 // 1000  # 25 ms, one frame of every speech encoder
CROP_PIXELS = 224

Sound = NDArray[np.float32]  # [samples], mono, at SAMPLE_RATE
Picture = NDArray[np.uint8]  # [height, width, RGB]


class FaceStrip(NamedTuple):
    """One person's face in evenly spaced frames (eq. 7)."""

    crops: NDArray[np.uint8]  # [frames, CROP_PIXELS, CROP_PIXELS, RGB]
    mask: NDArray[np.bool_]  # [frames], true where that person is in view


class Survey(NamedTuple):
    """A whole recording at a glance."""

    seconds: float
    has_picture: bool
    levels: NDArray[np.float32]  # [tracks, ticks]: the mix, then each channel of a stereo file; no tracks if no sound
    is_separate: bool  # whether its two channels hold different speakers
    damage: Absent | None  # if it is cut short
