"""A file's sound as 16 kHz mono, cut into turns in one pass."""

import itertools
import math
from collections import deque
from collections.abc import Iterator, Mapping
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer

from fpkd.cache.features import Absent, Cause
from fpkd.cache.turn import Clip
from fpkd.pipeline.inputs import MIN_SAMPLES, SAMPLE_RATE, Sound
from fpkd.pipeline.media.container import cut_short, open_container, origin, past_the_end

SILENCE_PEAK = 10 ** (-60 / 20)  # -60 dB of full scale
GAP_SAMPLES = SAMPLE_RATE // 10  # a jump in the time stamps beyond this is lost sound, not rounding


def read_sounds(file: BinaryIO, clips: Mapping[str, Clip]) -> Iterator[tuple[str, Sound | Absent]]:
    """Holds only the sound of the turn in hand. It never seeks, so a cut does not depend on the other turns."""
    with open_container(file) as container:
        if not container.streams.audio:
            yield from ((key, Absent(Cause.NO_STREAM, "it has no sound")) for key in clips)
            return
        stream = container.streams.audio[0]
        if not stream.sample_rate:  # FFmpeg went by the file's ending alone
            yield from ((key, Absent(Cause.CORRUPT, "it is not a sound file")) for key in clips)
            return
        blocks = _blocks(container)
        held: deque[tuple[int, Sound]] = deque()  # each with the number of its first sample
        decoded = 0
        for key, clip in sorted(clips.items(), key=lambda item: item[1].start):
            first = round(clip.start * SAMPLE_RATE)
            stop = math.inf if clip.end is None else round(clip.end * SAMPLE_RATE)
            while True:
                while held and held[0][0] + len(held[0][1]) <= first:
                    held.popleft()
                if decoded >= stop or (block := next(blocks, None)) is None:
                    break
                held.append((decoded, block))
                decoded += len(block)
            if stop > decoded and (damage := cut_short(stream, decoded / SAMPLE_RATE)):
                yield key, damage
                continue
            if first and first >= decoded and stop > first:
                yield key, past_the_end(clip.start, decoded / SAMPLE_RATE)
                continue
            last = int(min(stop, decoded))
            parts = [block[max(0, first - at) : last - at] for at, block in held if at < last]
            yield key, _judged(np.concatenate(parts) if parts else np.zeros(0, np.float32))


def _judged(sound: Sound) -> Sound | Absent:
    if len(sound) < MIN_SAMPLES:
        return Absent(Cause.TOO_SHORT, f"{1000 * len(sound) / SAMPLE_RATE:.0f} ms of sound")
    if not np.isfinite(sound).all():
        return Absent(Cause.CORRUPT, "some samples are not numbers")
    if np.ptp(sound) / 2 < SILENCE_PEAK:
        return Absent(Cause.SILENT)
    return sound


def _blocks(container: InputContainer) -> Iterator[Sound]:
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
                yield np.broadcast_to(np.float32(0), gap)
                position += gap
            weights = _downmix(frame.layout) if weights is None else weights
            yield frame.to_ndarray().reshape(frame.samples, -1).astype(np.float32, copy=False) @ weights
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
