"""Telling a call with one speaker in each stereo channel from ordinary stereo."""

import numpy as np
from numpy.typing import NDArray

from fpkd.pipeline.inputs import SAMPLE_RATE

FLOOR_POWER = 10 ** (-45 / 10)  # -45 dB of full scale; quieter sound has no say
APART = 10 ** (12 / 10)  # by which one channel must be the louder to have a moment to itself
MIN_SAMPLES_EACH = SAMPLE_RATE // 2
MIN_SHARE_APART = 0.5


class ChannelBalance:
    """Hears a stereo track block by block."""

    def __init__(self) -> None:
        self._alone = np.zeros(2, int)  # samples in which each channel is much the louder
        self._heard = 0

    def hear(self, block: NDArray[np.float32]) -> None:
        """`[samples, 2]`, a fraction of a second."""
        power = np.einsum("sc,sc->c", block, block) / max(len(block), 1)
        if power.max() > FLOOR_POWER:
            self._heard += len(block)
            self._alone += len(block) * (power > APART * power[::-1])

    @property
    def is_separate(self) -> bool:
        """Whether each channel speaks while the other is quiet, and they do so most of the time."""
        return bool(self._alone.min() >= MIN_SAMPLES_EACH and self._alone.sum() >= MIN_SHARE_APART * self._heard)
