"""Opening a media file as that one local file and nothing else."""

import os
from collections.abc import Callable
from typing import BinaryIO, TypeVar

import av
from av.container import InputContainer

from fpkd.cache.features import Absent, Cause

T = TypeVar("T")

# The others' durations are estimates, from the bit rate or the last time stamp.
STATE_THEIR_LENGTH = {"aiff", "avi", "flac", "matroska", "mov", "wav"}


def open_container(file: BinaryIO) -> InputContainer:
    """FFmpeg gets the open file and no protocol, so a name is never taken for a URL and a playlist opens nothing."""
    file.seek(0)
    return av.open(file, "r", container_options={"protocol_whitelist": "none"}, metadata_errors="replace")


def origin(container: InputContainer) -> float:
    """The time stamp, in seconds, that a player shows as zero."""
    return (container.start_time or 0) / av.time_base


def duration(path: str) -> float | None:
    """In seconds, as the file's header gives it."""
    return _ask(path, _header_seconds)


def extent(path: str) -> tuple[float | None, int | None]:
    """A file's seconds and its sound's channels, where they are sure. Nothing is decoded."""
    return _ask(path, lambda container: (stated_seconds(container), _channels(container))) or (None, None)


def _ask(path: str, question: Callable[[InputContainer], T]) -> T | None:
    if not os.path.isfile(path):  # opening a pipe may never end
        return None
    try:
        with open(path, "rb") as file, open_container(file) as container:
            return question(container)
    except (av.FFmpegError, OSError):
        return None


def _header_seconds(container: InputContainer) -> float | None:
    return container.duration / av.time_base if container.duration else None


def stated_seconds(container: InputContainer) -> float | None:
    return _header_seconds(container) if container.format.name.partition(",")[0] in STATE_THEIR_LENGTH else None


def _channels(container: InputContainer) -> int | None:
    return container.streams.audio[0].channels if container.streams.audio else None


def cut_short(stream: av.stream.Stream, length: float) -> Absent | None:
    """For a stream that gave `length` seconds where its header promises far more. Other formats only estimate that."""
    is_exact = stream.container.format.name.startswith(("flac", "mov"))
    promised = float(stream.duration * stream.time_base) if is_exact and stream.duration and stream.time_base else 0
    if promised - length > max(0.5, promised / 5):
        return Absent(Cause.CORRUPT, f"it is cut short: {length:.2f} s of {promised:.2f} s")
    return None


def past_the_end(start: float, length: float) -> Absent:
    return Absent(Cause.OUT_OF_RANGE, f"the turn starts at {start:g} s of {length:.2f} s")
