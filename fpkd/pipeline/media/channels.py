"""Mixing channels so that no speech is lost, and telling a call with a speaker in each channel from stereo."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpkd.pipeline.inputs import SAMPLE_RATE, Sound
from fpkd.pipeline.speech.activity import QUIET_POWER, TICK_SAMPLES, TICKS_A_SECOND, activity, levels_of

FLOOR_POWER = 10 ** (-45 / 10)  # -45 dB of full scale; quieter sound has no say
APART = 10 ** (12 / 10)  # by which one channel must be the louder to have a moment to itself
MIN_SAMPLES_EACH = SAMPLE_RATE // 2
MIN_SHARE_APART = 0.5

CANCELLED = 10 ** (-6 / 10)  # of the power that the mix would have with its channels in phase
PHASE_STEP = 7  # one sample in so many is enough to tell the phase by
OPPOSED = -0.5  # a correlation
AHEAD = 10 ** (6 / 10)  # by which a channel outside the mix must be louder than all in it
MIN_TICKS_AHEAD = TICKS_A_SECOND // 5
RUMBLE = (2 * np.pi * 120 / SAMPLE_RATE) ** 2  # the power of a 120 Hz wave's steps over its own


class Block(NamedTuple):
    samples: NDArray[np.float32]  # [samples, channels], at SAMPLE_RATE
    downmix: NDArray[np.float32]  # [channels], their usual weights


def heard(blocks: Iterable[Block], channel: int | None = None) -> Sound:
    """One channel, counted from 1, or the mix. A stretch with fewer channels gives its mix."""
    sounds = [np.zeros(0, np.float32)]
    for count, group in itertools.groupby(blocks, lambda block: len(block.downmix)):
        alike = list(group)
        if channel and channel <= count:
            sounds += [block.samples[:, channel - 1] for block in alike]
        elif count > 1 and (weights := _better_weights(alike)) is not None:
            sounds += [block.samples @ weights for block in alike]
        else:
            sounds += [block.samples @ block.downmix for block in alike]
    return np.concatenate(sounds)


def _better_weights(blocks: list[Block]) -> Sound | None:
    """Only where the usual ones would lose speech: its channels cancel, or it is in one that they leave out."""
    samples = np.concatenate([block.samples for block in blocks])
    usual = np.minimum(blocks[0].downmix, blocks[-1].downmix)
    channels = samples[:: PHASE_STEP if usual.all() else 1].T.copy()
    if len(samples) < TICK_SAMPLES or not np.isfinite(channels.sum()):
        return None
    channels -= channels.mean(1, keepdims=True)
    products = channels @ channels.T
    if not usual.all() and (microphones := _microphones(channels, usual > 0)) is not None:
        weights = _in_phase(microphones.astype(np.float32), products)
        loudest = levels_of(channels[microphones]).max(0).sum() * TICK_SAMPLES
        return np.asarray(weights * np.sqrt(loudest / (weights @ products @ weights)), np.float32)
    turned = _in_phase(usual, products)
    return turned if usual @ products @ usual < CANCELLED * (turned @ products @ turned) else None


def _in_phase(weights: Sound, products: NDArray[np.float32]) -> Sound:
    """Turns over the channels that run against the strongest."""
    strongest = (weights * products.diagonal()).argmax()
    is_opposed = products[strongest] < OPPOSED * np.sqrt(products.diagonal()) * np.sqrt(products[strongest, strongest])
    return np.where(is_opposed, -weights, weights)


def _microphones(channels: NDArray[np.float32], mixed: NDArray[np.bool_]) -> NDArray[np.bool_] | None:
    """All that have sound, if one outside the mix has some of its own. A recorder's file may pass for surround."""
    levels = levels_of(channels)
    ahead = levels > np.maximum(AHEAD * levels[mixed].max(0), QUIET_POWER)
    for number in np.flatnonzero(ahead.sum(1) >= MIN_TICKS_AHEAD):
        is_rumble = np.diff(channels[number]).var() < RUMBLE * channels[number].var()
        if not is_rumble and (ahead[number] & activity(levels[number])).sum() >= MIN_TICKS_AHEAD:
            return np.array([activity(own).any() for own in levels])
    return None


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
