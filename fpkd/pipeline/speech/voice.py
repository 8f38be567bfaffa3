"""Telling sound that can hold no speech: tones, music and steady noise. In doubt, it is a voice."""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fpkd.pipeline.inputs import SAMPLE_RATE, Sound
from fpkd.pipeline.speech.activity import levels_of
from fpkd.pipeline.speech.silero import speech_probabilities

WINDOW, HOP = 1024, 256  # samples: 64 ms, every 16 ms
TAPER = np.hanning(WINDOW).astype(np.float32)
BINS = slice(4, 260)  # 60 Hz to 4 kHz
BAND_BINS = 16  # over which noise is taken to be even
PEAK_BINS = 4  # to either side of a partial
PIECE_SAMPLES = 3 * SAMPLE_RATE // 2
GLANCE_SAMPLES = 3 * SAMPLE_RATE // 10
MIN_JUDGED_SAMPLES = 3 * SAMPLE_RATE // 4

MAX_DEVIATION = 0.2  # of a steady partial from the course that its neighbours in time predict
MIN_SHARE = 10 ** (-25 / 10)  # of a frame's power, for what is not steady to count
ABOVE_NOISE = 10 ** (14 / 10)  # over a band's quietest fifth; noise itself hardly ever gets there
MIN_POWER = 1e-9 * 3 * WINDOW**2 / 16  # of a frame at -90 dB of full scale; a codec rings on below that
MIN_FRAMES = 8  # in a row; the change from one note to the next upsets fewer

MIN_OVERTONES = 0.02  # of a hum's power
SWELL = 1.05  # the least change of power from one frame to the next
MIN_LIKENESS = 0.5  # the cosine of two frames' spectra on one pitch

MAX_MUSIC_RANGE = 10 ** (9 / 10)  # from its quietest fifth to its loudest; speech falls further between syllables
MIN_STEADY_SHARE = 0.3  # of music's power; most speech has less, and the model misses some
MIN_SPEECH = 0.125  # the model's probability, as a mean over `SPEECH_STEPS`
SPEECH_STEPS = 8
PEAKS = (0.3, 0.03)  # of full scale; the model misses different speech at each


class _Frames(NamedTuple):
    """Each is [frames, bins]."""

    spectra: NDArray[np.complex64]
    power: NDArray[np.float32]
    others: NDArray[np.bool_]  # all but the strongest partial, which alone is a whistle or a siren, however it moves


def may_hold_voice(sound: Sound) -> bool:
    return len(sound) < MIN_JUDGED_SAMPLES or (_is_lively(sound) and not _is_music(sound))


def _is_lively(sound: Sound) -> bool:
    """More than tones, plain notes and steady noise. A glance at its loudest moment settles most speech."""
    first = min(max(0, int(sound.argmax()) - GLANCE_SAMPLES // 2), len(sound) - GLANCE_SAMPLES)
    if _wavers(_frames(sound[first : first + GLANCE_SAMPLES])):
        return True
    starts = range(0, len(sound) - PIECE_SAMPLES, PIECE_SAMPLES // 2)
    pieces = [*(sound[start : start + PIECE_SAMPLES] for start in starts), sound[-PIECE_SAMPLES:]]
    return any(_wavers(frames) or _is_hummed(frames) for frames in map(_frames, pieces))


def _is_music(sound: Sound) -> bool:
    """It hardly pauses, holds notes, and has nothing that the model takes for speech. The cheapest test comes first."""
    quiet, loud = np.quantile(levels_of(sound), [0.2, 0.8])
    if loud >= MAX_MUSIC_RANGE * quiet:
        return False
    steady = whole = 0.0
    for start in range(0, len(sound) - GLANCE_SAMPLES, PIECE_SAMPLES):
        frames = _frames(sound[start : start + PIECE_SAMPLES])
        steady += frames.power[1:-1][~_is_unsteady(frames)].sum()
        whole += frames.power[1:-1].sum()
    return steady > MIN_STEADY_SHARE * whole and not any(_is_spoken(sound * (p / np.abs(sound).max())) for p in PEAKS)


def _is_spoken(sound: Sound) -> bool:
    recent: deque[float] = deque(maxlen=SPEECH_STEPS)
    for probability in speech_probabilities(sound):
        recent.append(probability)
        if sum(recent) >= MIN_SPEECH * SPEECH_STEPS:
            return True
    return False


def _frames(sound: Sound) -> _Frames:
    spectra = np.fft.rfft(sliding_window_view(sound, WINDOW)[::HOP] * TAPER)[:, BINS].astype(np.complex64)
    power = np.abs(spectra) ** 2
    return _Frames(spectra, power, np.abs(np.arange(power.shape[1]) - power.argmax(1, keepdims=True)) > PEAK_BINS)


def _is_unsteady(frames: _Frames) -> NDArray[np.bool_]:
    """A partial of fixed pitch, held or dying away, changes by the same factor from each frame to the next."""
    spectra, power, _ = frames
    outer, inner = spectra[:-2] * spectra[2:], spectra[1:-1] ** 2
    return np.asarray(np.abs(outer - inner) > MAX_DEVIATION * (np.abs(outer) + power[1:-1]))


def _wavers(frames: _Frames) -> bool:
    _, power, others = frames
    bands = power.T.reshape(power.shape[1] // BAND_BINS, -1)
    noise = np.partition(bands, fifth := bands.shape[1] // 5)[:, fifth].repeat(BAND_BINS)
    unsteady = power[1:-1] * (_is_unsteady(frames) & (others & (power > ABOVE_NOISE * noise))[1:-1])
    levels = power[1:-1].sum(1)
    counts = (unsteady.sum(1) > MIN_SHARE * levels) & (levels > MIN_POWER)
    return bool(np.convolve(counts, np.ones(MIN_FRAMES)).max() == MIN_FRAMES)


def _is_hummed(frames: _Frames) -> bool:
    """A pitch with overtones, which swells and fades as syllables do, and leaps once at most."""
    level = frames.power.sum(1)
    loud = level > level.max() / 10
    if loud.all() or (frames.power * frames.others)[loud].sum() <= MIN_OVERTONES * level[loud].sum():
        return False
    before, after = level[:-1][loud[1:]], level[1:][loud[1:]]
    changing = min((after > SWELL * before).sum(), (before > SWELL * after).sum())
    shapes = np.sqrt(frames.power[loud] / level[loud, None])
    leaps = (shapes[1:] * shapes[:-1]).sum(1) < MIN_LIKENESS
    # A struck bell rises too, for as long as the window takes to cover its start.
    return bool(changing > max(len(after) / 6, WINDOW // HOP) and leaps.sum() <= 1)
