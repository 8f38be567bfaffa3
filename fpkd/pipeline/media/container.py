"""Opening a media file as that one local file and nothing else."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, TypeVar, cast

import av
from av.container import InputContainer
from av.stream import Discard

from fpkd.core.features import Absent, Cause
from fpkd.pipeline.limits import MAX_FRAME_PIXELS

T = TypeVar("T")

# The others' durations are estimates, from the bit rate or the last time stamp.
STATE_THEIR_LENGTH = {"aiff", "avi", "flac", "matroska", "mov", "wav"}
DECODER_OPTIONS = {"max_pixels": str(MAX_FRAME_PIXELS)}


def open_container(file: BinaryIO, *, pictures: bool = True) -> InputContainer:
    """FFmpeg gets the open file and no protocol, so a name is never taken for a URL and a playlist opens nothing.

    Opening decodes a frame. Without `pictures` that is left out, where an MP4's index says when it starts.
    """
    file.seek(0)
    options = DECODER_OPTIONS | ({} if pictures else {"skip_frame": "all"})
    container = av.open(file, "r", options=options, container_options={"protocol_whitelist": "none"})
    if pictures or not container.streams.video or _is_indexed(container):
        return container
    container.close()
    return open_container(file)


def _is_indexed(container: InputContainer) -> bool:
    return container.format.name.startswith("mov") and all(stream.frames for stream in container.streams.video)


def packets_of(stream: av.stream.Stream) -> Iterator[Any]:
    """Steps over the other streams' bytes, where the format allows it."""
    container = cast(InputContainer, stream.container)
    for other in container.streams:
        other.discard = Discard.default if other.index == stream.index else Discard.all
    return _demux(container, stream)


def _demux(container: InputContainer, *streams: av.stream.Stream) -> Iterator[Any]:
    with contextlib.suppress(IndexError):  # PyAV's, after the last packet, if a broadcast gained a stream on the way
        yield from container.demux(*streams)


def origin(container: InputContainer) -> float:
    """The time stamp, in seconds, that a player shows as zero."""
    return (container.start_time or 0) / av.time_base


def duration(path: str) -> float | None:
    """In seconds, as the file's header gives it."""
    return _ask(path, _header_seconds)


def extent(path: str) -> tuple[float | None, int | None]:
    """A file's seconds and its sound's channels, from its header."""
    return _ask(path, lambda container: (_header_seconds(container), _channels(container))) or (None, None)


def sure_duration(path: str) -> float | None:
    """Goes through the packets where the header only estimates. Nothing is decoded."""
    return _ask(path, lambda container: stated_seconds(container) or _packet_seconds(container))


def _ask(path: str, question: Callable[[InputContainer], T]) -> T | None:
    if not os.path.isfile(path):  # opening a pipe may never end
        return None
    try:
        with open(path, "rb") as file, open_container(file, pictures=False) as container:
            return question(container)
    except (av.FFmpegError, OSError):
        return None


def _header_seconds(container: InputContainer) -> float | None:
    return container.duration / av.time_base if container.duration else None


def stated_seconds(container: InputContainer) -> float | None:
    return _header_seconds(container) if container.format.name.partition(",")[0] in STATE_THEIR_LENGTH else None


def _packet_seconds(container: InputContainer) -> float:
    """The last time stamp, or a stream's packets end to end, as the stamps of joined files start again."""
    zero, last, sums = origin(container), 0.0, [0.0] * len(container.streams)
    for packet in _demux(container):
        if packet.pts is not None:
            tick, length = float(packet.time_base or 0), packet.duration or 0
            last = max(last, (packet.pts + length) * tick - zero)
            sums[packet.stream_index] += length * tick
    return max([last, *sums])


def _channels(container: InputContainer) -> int | None:
    return next((stream.codec_context.channels for stream in container.streams.audio[:1] if stream.codec_context), None)


def cut_short(stream: av.stream.Stream, length: float) -> Absent | None:
    """For a stream that gave `length` seconds where its header promises far more. Other formats only estimate that."""
    is_exact = stream.container.format.name.startswith(("flac", "mov"))
    promised = float(stream.duration * stream.time_base) if is_exact and stream.duration and stream.time_base else 0
    if promised - length > max(0.5, promised / 5):
        return Absent(Cause.CORRUPT, f"it is cut short: {length:.2f} s of {promised:.2f} s")
    return None


def past_the_end(start: float, length: float) -> Absent:
    return Absent(Cause.OUT_OF_RANGE, f"the turn starts at {start:g} s of {length:.2f} s")
