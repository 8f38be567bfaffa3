"""Opening a media file as that one local file and nothing else."""

import contextlib
import io
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple, TypeVar, cast

import av
from av.container import InputContainer
from av.stream import Discard

from fpkd.core.features import Absent, Cause
from fpkd.pipeline.limits import MAX_FRAME_PIXELS
from fpkd.pipeline.media.broadcasts import broadcast_starts, is_broadcast, on_one_clock
from fpkd.pipeline.media.headers import correction, wav_starts

T = TypeVar("T")

# The others' durations are estimates, from the bit rate or the last time stamp.
STATE_THEIR_LENGTH = {"aiff", "avi", "flac", "matroska", "mov", "wav"}
MAY_RESTART = {"mpeg", "mpegts"}  # their time stamps
DECODER_OPTIONS = {"max_pixels": str(MAX_FRAME_PIXELS)}
SLACK_SECONDS = 0.25  # by which a length may miss its header's
SECOND_CHOICE = av.stream.Disposition.comment | av.stream.Disposition.visual_impaired


class Part(NamedTuple):
    """One of several files that were joined byte by byte, or all of an ordinary file."""

    file: BinaryIO
    start: float  # in seconds of the whole


class _Excerpt(io.RawIOBase):
    """Some of a file's bytes as a file of their own, in which `patch` is a place and the bytes to read there."""

    def __init__(self, file: BinaryIO, first: int, stop: int, patch: tuple[int, bytes] = (0, b"")) -> None:
        self._file, self._first, self._size, self._patch, self._place = file, first, stop - first, patch, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = max(0, offset + (0, self._place, self._size)[whence])
        return self._place

    def read(self, size: int = -1) -> bytes:
        self._file.seek(self._first + min(self._place, self._size))
        left = max(0, self._size - self._place)
        content = bytearray(self._file.read(left if size < 0 else min(size, left)))
        for place, byte in enumerate(self._patch[1], self._patch[0] - self._place):
            if 0 <= place < len(content):
                content[place] = byte
        self._place += len(content)
        return bytes(content)


def open_container(file: BinaryIO, *, pictures: bool = True) -> InputContainer:
    """FFmpeg gets the open file and no protocol, so a name is never taken for a URL and a playlist opens nothing.

    Opening decodes a frame. Without `pictures` that is left out, where an MP4's index says when it starts.
    """
    if patch := correction(file):
        file = cast(BinaryIO, _Excerpt(file, 0, file.seek(0, os.SEEK_END), patch))
    file.seek(0)
    options = DECODER_OPTIONS | ({} if pictures else {"skip_frame": "all"})
    container = av.open(file, "r", options=options, container_options={"protocol_whitelist": "none"})
    if pictures or not container.streams.video or _is_indexed(container):
        return container
    container.close()
    return open_container(file)


def _is_indexed(container: InputContainer) -> bool:
    return container.format.name.startswith("mov") and all(stream.frames for stream in container.streams.video)


def parts_of(file: BinaryIO) -> list[Part]:
    """Where FFmpeg would stop at a join, or misread what follows it. The file must not be in use by a container."""
    starts = wav_starts(file) or (broadcast_starts(file) if is_broadcast(file) else [])
    if len(starts) < 2:
        return [Part(file, 0)]
    parts, ends = [], dict[str, float]()  # by kind of stream
    for first, stop in itertools.pairwise([*starts, file.seek(0, os.SEEK_END)]):
        excerpt = cast(BinaryIO, _Excerpt(file, first, stop))
        with contextlib.suppress(av.FFmpegError), open_container(excerpt) as container:  # it may hold tables alone
            kinds = {stream.type for stream in container.streams}
            parts.append(Part(excerpt, max((ends.get(kind, 0) for kind in kinds), default=0)))
            ends |= dict.fromkeys(kinds, parts[-1].start + _packet_seconds(container))
    return parts or [Part(file, 0)]


def sound_tracks(container: InputContainer) -> list[av.AudioStream]:
    """In the order in which a player would choose them."""

    def rank(stream: av.AudioStream) -> tuple[bool, ...]:
        marks = stream.disposition
        return not stream.codec_context, not marks & av.stream.Disposition.default, bool(marks & SECOND_CHOICE)

    return sorted(container.streams.audio, key=rank)


def packets_of(stream: av.stream.Stream) -> Iterator[Any]:
    """Steps over the other streams' bytes, where the format allows it."""
    container = cast(InputContainer, stream.container)
    if container.format.name in MAY_RESTART:
        return (packet for packet in _timed_packets(container) if packet.stream.index == stream.index)
    for other in container.streams:
        other.discard = Discard.default if other.index == stream.index else Discard.all
    return _demux(container, stream)


def _timed_packets(container: InputContainer) -> Iterator[Any]:
    """Of all sound and pictures."""
    packets = _demux(container, *container.streams.video, *container.streams.audio)
    return on_one_clock(packets) if container.format.name in MAY_RESTART else packets


def _demux(container: InputContainer, *streams: av.stream.Stream) -> Iterator[Any]:
    with contextlib.suppress(IndexError):  # PyAV's, after the last packet, if a broadcast gained a stream on the way
        yield from container.demux(*streams)


def origin(container: InputContainer) -> float:
    """The time stamp, in seconds, that a player shows as zero."""
    return (container.start_time or 0) / av.time_base


def duration(path: str) -> float | None:
    """In seconds, as the file's header gives it."""
    return extent(path)[0]


def extent(path: str) -> tuple[float | None, int | None]:
    """A file's seconds and the most channels that a sound track has, from its header where that tells."""
    return _ask(path, _extent) or (None, None)


def sure_duration(path: str) -> float | None:
    """Goes through the packets, as a header may be an estimate or out of date. Nothing is decoded."""
    return _ask(path, counted_seconds)


def counted_seconds(file: BinaryIO) -> float:
    """The header's figure, if the packets bear it out."""
    ends = []
    for part in parts_of(file):
        with open_container(part.file, pictures=False) as container:
            stated, counted = _header_seconds(container) or 0, _packet_seconds(container)
            ends.append(part.start + (stated if abs(stated - counted) < SLACK_SECONDS else counted))
    return max(ends)


def _ask(path: str, question: Callable[[BinaryIO], T]) -> T | None:
    if not os.path.isfile(path):  # opening a pipe may never end
        return None
    try:
        with open(path, "rb") as file:
            return question(file)
    except (av.FFmpegError, OSError):
        return None


def _extent(file: BinaryIO) -> tuple[float | None, int | None]:
    with open_container(file, pictures=False) as container:
        channels = [stream.codec_context.channels for stream in container.streams.audio if stream.codec_context]
        seconds = None if container.format.name in MAY_RESTART else _header_seconds(container)
    return seconds or counted_seconds(file) or None, max(channels, default=None)


def _header_seconds(container: InputContainer) -> float | None:
    return container.duration / av.time_base if container.duration else None


def stated_seconds(container: InputContainer) -> float | None:
    return _header_seconds(container) if container.format.name.partition(",")[0] in STATE_THEIR_LENGTH else None


def _packet_seconds(container: InputContainer) -> float:
    """The last time stamp, or a stream's packets end to end, as the stamps of joined files start again."""
    zero, last, sums = origin(container), 0.0, [0.0] * len(container.streams)
    for packet in _timed_packets(container):
        if packet.pts is not None:
            tick, length = float(packet.time_base or 0), packet.duration or 0
            last = max(last, (packet.pts + length) * tick - zero)
            sums[packet.stream_index] += length * tick
    return max([last, *sums])


def cut_short(stream: av.stream.Stream, length: float, share: float = 1) -> Absent | None:
    """For a stream that gave `length` seconds where its header promises more. `share` of the file's bytes are there.

    With all of them there, only two formats' figures can be trusted, and an MP4's only roughly.
    """
    container = cast(InputContainer, stream.container)
    name = container.format.name.partition(",")[0]
    stated = float(stream.duration * stream.time_base) if stream.duration and stream.time_base else 0
    if name in ("flac", "mov"):
        promised = stated
    elif share < 1 and name in ("matroska", "mp3"):
        promised = stated or (_header_seconds(container) or 0) - origin(container)
    else:  # FFmpeg has fitted the header's figure to the file
        promised = length / share
    if promised - length > (max(0.5, promised / 5) if name == "mov" and share == 1 else SLACK_SECONDS):
        return Absent(Cause.CORRUPT, f"it is cut short: {length:.2f} s of {promised:.2f} s")
    return None


def past_the_end(start: float, length: float) -> Absent:
    return Absent(Cause.OUT_OF_RANGE, f"the turn starts at {start:g} s of {length:.2f} s")
