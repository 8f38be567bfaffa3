"""A file's sound as 16 kHz mono, cut into turns in one pass."""

import contextlib
import itertools
import math
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import BinaryIO, Self, cast

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from fpkd.core.features import Absent, Cause
from fpkd.core.turns import Clip
from fpkd.pipeline.inputs import MIN_SAMPLES, SAMPLE_RATE, Sound
from fpkd.pipeline.limits import MAX_GAP_SECONDS, MAX_TURN_SECONDS, SAMPLE_RATES, TooMuchSilenceError, too_long
from fpkd.pipeline.media.channels import Block, ChannelBalance, heard
from fpkd.pipeline.media.container import (
    cut_short,
    open_container,
    origin,
    packets_of,
    parts_of,
    past_the_end,
    sound_tracks,
    stated_seconds,
)
from fpkd.pipeline.media.headers import share_present
from fpkd.pipeline.speech.activity import MIN_TICKS, activity, levels_of
from fpkd.pipeline.speech.voice import may_hold_voice

SILENCE_PEAK = 10 ** (-60 / 20)  # -60 dB of full scale
GAP_SAMPLES = SAMPLE_RATE // 10  # a jump in the time stamps beyond this is lost sound, not rounding
STRETCH_SAMPLES = 10 * SAMPLE_RATE


def read_sounds(
    file: BinaryIO, clips: Mapping[str, Clip], balance: ChannelBalance | None = None
) -> Iterator[tuple[str, Sound | Absent]]:
    """Holds only the sound of the turn in hand. It never seeks, so a cut does not depend on the other turns."""
    with Track(file, balance) as track:
        cutter = _Cutter(track)
        for key, clip in sorted(clips.items(), key=lambda item: item[1].start):
            yield key, track.lack or cutter.cut(clip)


class Track:
    """The sound that a player would play, through all the parts of a joined file."""

    def __init__(self, file: BinaryIO, balance: ChannelBalance | None = None) -> None:
        self._opened, self._share, self._parts = contextlib.ExitStack(), share_present(file), parts_of(file)
        while True:
            self._stream = self._open(self._parts[0].file)
            if len(self._parts) == 1 or not isinstance(self._stream, Absent):
                break
            del self._parts[0]
        self.lack = self._stream if isinstance(self._stream, Absent) else None
        self.channels, self.least_seconds = 0, 0.0
        if not isinstance(self._stream, Absent):
            container = cast(InputContainer, self._stream.container)
            self.channels = self._stream.codec_context.channels
            self.least_seconds = (stated_seconds(container) or 0) - origin(container)  # Matroska counts a late start in
        self.blocks = _blocks(self._streams(), balance)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.blocks.close()
        self._opened.close()

    def cut_short(self, seconds: float) -> Absent | None:
        """Once its blocks have ended, after so many seconds."""
        return None if isinstance(self._stream, Absent) else cut_short(self._stream, seconds, self._share)

    def _open(self, file: BinaryIO) -> av.AudioStream | Absent:
        """The first track that has something to hear."""
        self._opened.close()
        container = self._opened.enter_context(open_container(file, pictures=False))
        if not (tracks := sound_tracks(container)):
            return Absent(Cause.NO_STREAM, "it has no sound")
        usable = [track.index for track in tracks if not _unusable(track)]
        if len(usable) < 2:
            track = cast(av.AudioStream, container.streams[usable[0]]) if usable else tracks[0]
            return _unusable(track) or track
        self._opened.close()
        index = next((index for index in usable if _has_activity(file, index)), usable[0])
        return cast(av.AudioStream, self._opened.enter_context(open_container(file, pictures=False)).streams[index])

    def _streams(self) -> Iterator[tuple[av.AudioStream, float]]:
        for number, (file, start) in enumerate(self._parts):
            if number:
                self._stream = self._open(file)
            if not isinstance(self._stream, Absent):
                yield self._stream, start


class _Cutter:
    """Decodes as far as each turn needs. Turns come in the order of their starts."""

    def __init__(self, track: Track) -> None:
        self._track = track
        self._held: deque[tuple[int, Block]] = deque()  # each with the number of its first sample
        self._decoded = 0
        self._refusal: Absent | None = None  # for all that lies beyond what is decoded

    def cut(self, clip: Clip) -> Sound | Absent:
        if (clip.channel or 0) > self._track.channels:
            return Absent(Cause.NO_STREAM, f"it has no channel {clip.channel}")
        end = math.inf if clip.end is None else clip.end
        if refusal := too_long(min(end, self._track.least_seconds) - clip.start):
            return refusal
        first = round(clip.start * SAMPLE_RATE)
        stop = math.inf if clip.end is None else round(clip.end * SAMPLE_RATE)
        self._advance(first, min(stop, first + MAX_TURN_SECONDS * SAMPLE_RATE + 1))
        last, seconds = int(min(stop, self._decoded)), self._decoded / SAMPLE_RATE
        if refusal := too_long((last - first) / SAMPLE_RATE):
            return refusal
        if stop > last and (damage := self._refusal or self._track.cut_short(seconds)):
            return damage
        if first and last <= first < stop:
            return past_the_end(clip.start, seconds)
        held = itertools.takewhile(lambda item: item[0] < last, self._held)
        blocks = (Block(samples[max(0, first - at) : last - at], downmix) for at, (samples, downmix) in held)
        return _judged(heard(blocks, clip.channel))

    def _advance(self, first: int, stop: float) -> None:
        while True:
            while self._held and self._held[0][0] + len(self._held[0][1].samples) <= first:
                self._held.popleft()
            try:
                if self._decoded >= stop or (block := next(self._track.blocks, None)) is None:
                    return
            except TooMuchSilenceError as error:
                self._refusal = Absent(Cause.TOO_LARGE, str(error))
                return
            self._held.append((self._decoded, block))
            self._decoded += len(block.samples)


def _has_activity(file: BinaryIO, index: int) -> bool:
    """Decodes a track until it is more than silence, hiss or tones."""
    with (
        contextlib.suppress(av.FFmpegError, TooMuchSilenceError),
        open_container(file, pictures=False) as container,
    ):
        blocks = _blocks([(cast(av.AudioStream, container.streams[index]), 0)], None)
        sounds = map(heard, stretches(blocks))
        return any(activity(levels_of(sound)).sum() >= MIN_TICKS and may_hold_voice(sound) for sound in sounds)
    return False


def stretches(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    """Each but the last a whole number of ticks long."""
    held, count = list[Block](), 0
    for samples, downmix in blocks:
        if (count := count + len(samples)) >= STRETCH_SAMPLES:
            count -= STRETCH_SAMPLES
            yield [*held, Block(samples[: len(samples) - count], downmix)]
            held, samples = [], samples[len(samples) - count :]
        held.append(Block(samples, downmix))
    yield held


def _unusable(stream: av.AudioStream) -> Absent | None:
    if not stream.codec_context:
        return Absent(Cause.CORRUPT, "FFmpeg has no decoder for its sound")
    if not stream.codec_context.sample_rate:  # FFmpeg went by the file's ending alone
        return Absent(Cause.CORRUPT, "it is not a sound file")
    if stream.codec_context.sample_rate not in SAMPLE_RATES:
        allowed = f"{SAMPLE_RATES[0]:,} to {SAMPLE_RATES[-1]:,}"
        return Absent(
            Cause.TOO_LARGE, f"its sample rate of {stream.codec_context.sample_rate:,} Hz is outside {allowed}"
        )
    return None


def _judged(sound: Sound) -> Sound | Absent:
    if len(sound) < MIN_SAMPLES:
        return Absent(Cause.TOO_SHORT, f"{1000 * len(sound) / SAMPLE_RATE:.0f} ms of sound")
    if not np.isfinite(sound).all():
        return Absent(Cause.CORRUPT, "some samples are not numbers")
    if np.ptp(sound) / 2 < SILENCE_PEAK and activity(levels_of(sound)).sum() < MIN_TICKS:
        return Absent(Cause.SILENT)
    return sound


def _blocks(
    streams: Iterable[tuple[av.AudioStream, float]], balance: ChannelBalance | None
) -> Generator[Block, None, None]:
    """Sound from time zero on, with silence where it starts late or has a gap. Each stream comes with its start."""
    position, silence = 0, 0
    # Broadcasts change between stereo and 5.1 in mid-stream, and a resampler takes one format.
    formats = (
        (origin(cast(InputContainer, stream.container)) - start, frames)
        for stream, start in streams
        for _, frames in itertools.groupby(_frames(stream), lambda f: (f.format.name, f.layout.name, f.sample_rate))
    )
    for zero, frames in formats:
        resampler = av.AudioResampler("flt", rate=SAMPLE_RATE, threads=1)
        weights = None
        for frame in (out for source in itertools.chain(frames, [None]) for out in resampler.resample(source)):
            gap = 0 if frame.time is None else round((frame.time - zero) * SAMPLE_RATE) - position
            if gap > (GAP_SAMPLES if position else 0):
                if (silence := silence + gap) > MAX_GAP_SECONDS * SAMPLE_RATE:
                    raise TooMuchSilenceError(f"the sound has gaps of more than {MAX_GAP_SECONDS // 3600} hours")
                for start in range(0, gap, SAMPLE_RATE):
                    yield Block(
                        np.broadcast_to(np.float32(0), (min(SAMPLE_RATE, gap - start), 1)), np.ones(1, np.float32)
                    )
                position += gap
            weights = _weights(frame.layout) if weights is None else weights
            samples = np.frombuffer(frame.planes[0], np.float32, frame.samples * len(weights))  # type: ignore[call-overload]
            samples = samples.reshape(frame.samples, -1)
            if balance and len(weights) == 2:
                balance.hear(samples)
            yield Block(samples, weights if weights.any() else _even_weights(samples))
            position += frame.samples


def _frames(stream: av.AudioStream) -> Iterator[av.AudioFrame]:
    """Steps over damaged packets, as a player does, unless there are no others."""
    damage, decoded = None, False
    for packet in packets_of(stream):
        try:
            for frame in packet.decode():
                decoded = True
                yield frame
        except av.InvalidDataError as error:
            damage = error
    if damage and not decoded:
        raise damage


def _weights(layout: av.AudioLayout) -> Sound:
    """Speech keeps its level whether it is mono, in both front channels or in the centre of surround sound."""
    weights = np.array([{"FC": 1, "FL": 0.5, "FR": 0.5}.get(c.name, 0) for c in layout.channels], np.float32)
    return weights if weights.any() or len(weights) > 2 else np.full(len(weights), 1 / len(weights), np.float32)


def _even_weights(samples: NDArray[np.float32]) -> Sound:
    """For many channels that the file does not name, as in a plain WAV. Empty ones must not make the rest quieter."""
    return np.full(samples.shape[1], 1 / max(1, np.count_nonzero(samples.any(0))), np.float32)
