"""Opening a media file as that one local file and nothing else."""

from typing import BinaryIO

import av
from av.container import InputContainer

from fpkd.cache.features import Absent, Cause


def open_container(file: BinaryIO) -> InputContainer:
    """FFmpeg gets the open file and no protocol, so a name is never taken for a URL and a playlist opens nothing."""
    file.seek(0)
    return av.open(file, "r", container_options={"protocol_whitelist": "none"}, metadata_errors="replace")


def origin(container: InputContainer) -> float:
    """The time stamp, in seconds, that a player shows as zero."""
    return (container.start_time or 0) / av.time_base


def duration(path: str) -> float | None:
    """In seconds, as the file's header gives it."""
    try:
        with open(path, "rb") as file, open_container(file) as container:
            return container.duration / av.time_base if container.duration else None
    except (av.FFmpegError, OSError):
        return None


def past_the_end(start: float, length: float) -> Absent:
    return Absent(Cause.OUT_OF_RANGE, f"the turn starts at {start:g} s of {length:.2f} s")
