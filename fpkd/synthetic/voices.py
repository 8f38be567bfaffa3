"""A hummed voice whose pitch, loudness and pace follow an emotion."""

from typing import NamedTuple

import numpy as np

from fpkd.pipeline.inputs import SAMPLE_RATE, Sound


class Manner(NamedTuple):
    pitch: float  # times the speaker's own
    glide: float  # the share by which the pitch changes over the turn
    loudness: float
    syllables: float  # a second
    brightness: float  # the strength of each harmonic over the one below


MANNERS = {
    "hap": Manner(1.2, 0.15, 0.2, 4.5, 0.65),
    "sad": Manner(0.85, -0.2, 0.05, 2.0, 0.4),
    "neu": Manner(1.0, 0.0, 0.12, 3.5, 0.55),
    "ang": Manner(1.3, -0.15, 0.6, 6.0, 0.92),
    "exc": Manner(1.6, 0.35, 0.45, 7.0, 0.75),
    "fru": Manner(1.05, -0.3, 0.3, 4.0, 0.82),
}


def voice(emotion: str, seconds: float, pitch_hz: float, rng: np.random.Generator) -> Sound:
    manner = MANNERS.get(emotion, MANNERS["neu"])
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    pitch = pitch_hz * manner.pitch * rng.uniform(0.92, 1.08) * (1 + manner.glide * time / seconds)
    phase = 2 * np.pi * np.cumsum(pitch) / SAMPLE_RATE
    harmonics = np.arange(1, 13)
    tone = manner.brightness**harmonics @ np.sin(harmonics[:, None] * phase)
    beat = np.sin(np.pi * manner.syllables * rng.uniform(0.85, 1.15) * time + rng.uniform(0, np.pi)) ** 2
    sound = manner.loudness * beat * tone / np.abs(tone).max() + rng.normal(0, 0.002, len(time))
    return np.asarray(sound, np.float32)
