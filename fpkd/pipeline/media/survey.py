"""A first look at a recording: what it has, how long it is, and how loud it is when."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

import av
import numpy as np
from numpy.typing import NDArray

from fpkd.core.features import Absent, Cause
from fpkd.pipeline.inputs import SAMPLE_RATE, Survey
from fpkd.pipeline.media.channels import ChannelBalance
from fpkd.pipeline.media.container import open_container
from fpkd.pipeline.media.frames import NO_PICTURE, picture_stream
from fpkd.pipeline.media.sound import Block, no_sound, read_blocks
from fpkd.pipeline.speech.activity import TICK_SAMPLES, levels_of

STRETCH_SAMPLES = 10 * SAMPLE_RATE


def survey(file: BinaryIO) -> Survey | Absent:
    with open_container(file) as container:
        has_picture = picture_stream(container) != NO_PICTURE
        seconds = (container.duration or 0) / av.time_base
        if lack := no_sound(container):
            nothing = Absent(lack.cause, "it has no sound and no picture") if lack.cause is Cause.NO_STREAM else lack
            return Survey(seconds, has_picture, np.zeros((0, 0), np.float32), False) if has_picture else nothing
        balance = ChannelBalance()
        channels: list[int | None] = [None, 1, 2] if container.streams.audio[0].codec_context.channels == 2 else [None]
        levels = np.concatenate([levels_of(s) for s in _stretches(read_blocks(container, balance), channels)], axis=1)
    heard = levels.shape[1] * TICK_SAMPLES / SAMPLE_RATE
    return Survey(max(seconds, heard) if has_picture else heard, has_picture, levels, balance.is_separate)


def _stretches(blocks: Iterable[Block], channels: list[int | None]) -> Iterator[NDArray[np.float32]]:
    """`[channels, samples]`, each but the last a whole number of ticks long."""
    held, count = [np.zeros((len(channels), 0), np.float32)], 0
    for block in blocks:
        held.append(np.stack([block.heard(channel) for channel in channels]))
        count += len(block.samples)
        if count >= STRETCH_SAMPLES:
            whole, rest = np.split(np.concatenate(held, axis=1), [count - count % TICK_SAMPLES], axis=1)
            yield whole
            held, count = [rest], rest.shape[1]
    yield np.concatenate(held, axis=1)
