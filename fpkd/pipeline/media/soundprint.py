"""A few letters that a sound keeps when it is saved again in another format, and that another take does not share."""

import math

import numpy as np
import xxhash
from numpy.typing import NDArray

from fpkd.core.copies import PRINT_ALPHABET, PRINT_LETTERS
from fpkd.pipeline.inputs import SAMPLE_RATE, Sound

MIN_SAMPLES = SAMPLE_RATE // 4
LOW_HZ, HIGH_HZ = 150, 3400  # what a telephone keeps
SQUARED_RATE = 8000  # Hz; twice the band's width fits in it
FIRST_HZ = 300  # of the squared sound's spectrum
NEIGHBOURS = np.hanning(31)  # hertz, against which a peak is measured
PIECE_SECONDS = 30
MOMENTS_A_SECOND = 20
QUIET_SHARE = 1 / 3  # of the moments
MAX_BACKGROUND = 0.03  # of a peak's power, in the quiet moments; a steady buzz has a ninth there


def soundprint(sound: Sound) -> str:
    """For each of 48 bands of 64 Hz, the hertz at which the whole sound's spectrum peaks. Empty if it is too short.

    Such fine detail is chance, so takes differ in it, and it has no time axis, so a codec's delay does not move it.
    The sound is squared first. That lets its loudest moments decide, and not a background that other clips share. A
    peak that is there in the quiet moments too gives way to a random letter.
    """
    if len(sound) < MIN_SAMPLES:
        return ""
    step = PIECE_SECONDS * SAMPLE_RATE
    seconds = sum(
        _folded_squares(sound[start : start + step]) for start in range(0, len(sound) - MIN_SAMPLES + 1, step)
    )
    power, quiet = np.abs(np.fft.fft(seconds)) ** 2
    peaks = power / (np.convolve(power, NEIGHBOURS, "same") + np.finfo(float).tiny)
    bands = FIRST_HZ + np.arange(PRINT_LETTERS * len(PRINT_ALPHABET)).reshape(PRINT_LETTERS, -1)
    places = peaks[bands].argmax(1)
    hertz = bands[:, 0] + places
    chance = np.random.default_rng(xxhash.xxh3_64_intdigest(sound.tobytes())).choice(len(PRINT_ALPHABET), PRINT_LETTERS)
    return "".join(PRINT_ALPHABET[n] for n in np.where(quiet[hertz] < MAX_BACKGROUND * power[hertz], places, chance))


def _folded_squares(sound: Sound) -> NDArray[np.complex128]:
    """Of all of it, and of its quiet moments. Adding its seconds up keeps the spectrum at each whole hertz."""
    seconds = math.ceil(len(sound) / SAMPLE_RATE) + 1
    band = np.fft.rfft(sound.astype(float), seconds * SAMPLE_RATE)[LOW_HZ * seconds : HIGH_HZ * seconds]
    analytic = np.fft.ifft(band * np.sqrt(np.hanning(len(band))), seconds * SQUARED_RATE)
    moments = (analytic**2).reshape(seconds * MOMENTS_A_SECOND, -1)
    levels = np.abs(moments).sum(1, keepdims=True)
    is_quiet = levels <= np.quantile(levels[: len(sound) * MOMENTS_A_SECOND // SAMPLE_RATE], QUIET_SHARE)
    return np.stack([own.reshape(seconds, -1).sum(0) for own in (moments, moments * is_quiet)])
