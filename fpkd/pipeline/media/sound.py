"""A file's sound as 16 kHz mono, cut into turns in one pass."""

import itertools
import math
from collections import deque
from collections.abc import Iterator, Mapping
from typing import BinaryIO, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from fpkd.cache.features import Absent, Cause
from fpkd.cache.turn import Clip
from fpkd.pipeline.inputs import MIN_SAMPLES, SAMPLE_RATE, Sound
from fpkd.pipeline.media.channels import Balance
from fpkd.pipeline.media.container import cut_short, open_container, origin, past_the_end

SILENCE_PEAK = 10 ** (-60 / 20)  # -60 dB of full scale
GAP_SAMPLES = SAMPLE_RATE // 10  # a jump in the time stamps beyond this is lost sound, not rounding


class Block(NamedTuple):
    samples: NDArray[np.float32]  # [samples, channels], at SAMPLE_RATE
    downmix: NDArray[np.float32]  # [channels]

    def heard(self, channel: int | None) -> Sound:
        """One channel, counted from 1, or the mix. A stretch with fewer channels gives its mix."""
        if channel and channel <= len(self.downmix):
            return self.samples[:, channel - 1]
        return self.samples @ self.downmix


def read_sounds(
    file: BinaryIO, clips: Mapping[str, Clip], balance: Balance | None = None
) -> Iterator[tuple[str, Sound | Absent]]:
    """Holds only the sound of the turn in hand. It never seeks, so a cut does not depend on the other turns."""
    with open_container(file) as container:
        if lack := no_sound(container):
            yield from ((key, lack) for key in clips)
            return
        stream = container.streams.audio[0]
        blocks = read_blocks(container, balance)
        held: deque[tuple[int, Block]] = deque()  # each with the number of its first sample
        decoded = 0
        for key, clip in sorted(clips.items(), key=lambda item: item[1].start):
            if (clip.channel or 0) > stream.channels:
                yield key, Absent(Cause.NO_STREAM, f"it has no channel {clip.channel}")
                continue
            first = round(clip.start * SAMPLE_RATE)
            stop = math.inf if clip.end is None else round(clip.end * SAMPLE_RATE)
            while True:
                while held and held[0][0] + len(held[0][1].samples) <= first:
                    held.popleft()
                if decoded >= stop or (block := next(blocks, None)) is None:
                    break
                held.append((decoded, block))
                decoded += len(block.samples)
            if stop > decoded and (damage := cut_short(stream, decoded / SAMPLE_RATE)):
                yield key, damage
                continue
            if first and first >= decoded and stop > first:
                yield key, past_the_end(clip.start, decoded / SAMPLE_RATE)
                continue
            last = int(min(stop, decoded))
            parts = [block.heard(clip.channel)[max(0, first - at) : last - at] for at, block in held if at < last]
            yield key, _judged(np.concatenate(parts) if parts else np.zeros(0, np.float32))


def no_sound(container: InputContainer) -> Absent | None:
    if not container.streams.audio:
        return Absent(Cause.NO_STREAM, "it has no sound")
    if not container.streams.audio[0].sample_rate:  # FFmpeg went by the file's ending alone
        return Absent(Cause.CORRUPT, "it is not a sound file")
    return None


def _judged(sound: Sound) -> Sound | Absent:
    if len(sound) < MIN_SAMPLES:
        return Absent(Cause.TOO_SHORT, f"{1000 * len(sound) / SAMPLE_RATE:.0f} ms of sound")
    if not np.isfinite(sound).all():
        return Absent(Cause.CORRUPT, "some samples are not numbers")
    if np.ptp(sound) / 2 < SILENCE_PEAK:
        return Absent(Cause.SILENT)
    return sound


def read_blocks(container: InputContainer, balance: Balance | None = None) -> Iterator[Block]:
    """Sound from time zero on, with silence where the track starts late or has a gap."""
    zero, position = origin(container), 0
    # Broadcasts change between stereo and 5.1 in mid-stream, and a resampler takes one format.
    formats = itertools.groupby(_frames(container), lambda f: (f.format.name, f.layout.name, f.sample_rate))
    for _, frames in formats:
        resampler = av.AudioResampler("flt", rate=SAMPLE_RATE)
        weights = None
        for frame in (out for source in itertools.chain(frames, [None]) for out in resampler.resample(source)):
            gap = 0 if frame.time is None else round((frame.time - zero) * SAMPLE_RATE) - position
            if gap > (GAP_SAMPLES if position else 0):
                for start in range(0, gap, SAMPLE_RATE):
                    yield Block(
                        np.broadcast_to(np.float32(0), (min(SAMPLE_RATE, gap - start), 1)), np.ones(1, np.float32)
                    )
                position += gap
            weights = _downmix(frame.layout) if weights is None else weights
            samples = frame.to_ndarray().reshape(frame.samples, -1).astype(np.float32, copy=False)
            if balance and len(weights) == 2:
                balance.hear(samples)
            yield Block(samples, weights)
            position += frame.samples


def _frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    """Steps over damaged packets, as a player does, unless there are no others."""
    damage, decoded = None, False
    for packet in container.demux(container.streams.audio[0]):
        try:
            for frame in packet.decode():
                decoded = True
                yield frame
        except av.InvalidDataError as error:
            damage = error
    if damage and not decoded:
        raise damage


def _downmix(layout: av.AudioLayout) -> Sound:
    """Speech keeps its level whether it is mono, in both front channels or in the centre of surround sound."""
    weights = np.array([{"FC": 1, "FL": 0.5, "FR": 0.5}.get(c.name, 0) for c in layout.channels], np.float32)
    return weights if weights.any() else np.full(layout.nb_channels, 1 / layout.nb_channels, np.float32)
