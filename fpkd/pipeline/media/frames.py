"""Evenly spaced frames of each turn (eq. 6), decoding no more of the video than they need."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from fpkd.cache.features import Absent, Cause
from fpkd.cache.turn import Clip, Region
from fpkd.pipeline.inputs import Picture
from fpkd.pipeline.media.container import cut_short, open_container, origin, past_the_end

MAX_PIXELS = 1920  # on the longer side; larger frames are scaled down as they are converted


class Timeline(NamedTuple):
    """What the packets tell without being decoded. Frames are numbered in the order they are shown."""

    times: NDArray[np.float64]  # [frames], in seconds
    end: float
    packets: NDArray[np.intp]  # [frames], the packet that holds each
    restarts: NDArray[np.intp]  # [frames], the key frame's packet from which each can be decoded
    is_exact: bool  # false where packets don't say when they are shown, so that frames must be counted


def choose_frames(times: NDArray[np.float64], start: float, end: float, count: int) -> list[int]:
    """The frame on screen at the middle of each of `count` equal parts of the span."""
    moments = start + (np.arange(count) + 0.5) * (end - start) / count
    return [max(0, int(frame) - 1) for frame in np.searchsorted(times, moments + 1e-9)]


def read_frames(
    file: BinaryIO, clips: Mapping[str, Clip], count: int
) -> Iterator[tuple[str, list[Picture | None] | Absent]]:
    """Upright RGB pictures, None where a frame is damaged. Holds only the frames of turns that are under way."""
    with open_container(file) as container:
        stream = _picture_stream(container)
        timeline = _timeline(container, stream) if stream else None
        damage = cut_short(stream, timeline.end if timeline else 0) if stream else None
    if timeline is None:
        yield from ((key, damage or Absent(Cause.NO_STREAM, "it has no picture")) for key in clips)
        return

    chosen = {}
    for key, clip in clips.items():
        if damage and (clip.end is None or clip.end > timeline.end):
            yield key, damage
        elif clip.start and clip.start >= timeline.end:
            yield key, past_the_end(clip.start, timeline.end)
        else:
            end = timeline.end if clip.end is None else min(clip.end, timeline.end)
            chosen[key] = choose_frames(timeline.times, clip.start, end, count)
    users = Counter(frame for frames in chosen.values() for frame in frames)

    with open_container(file) as container:
        pictures = _pictures(container, timeline, set(users))
        held: dict[int, Picture] = {}
        reached = -1
        for key, frames in sorted(chosen.items(), key=lambda item: item[1][-1]):
            while reached < frames[-1] and (decoded := next(pictures, None)):
                reached, held[reached] = decoded[0], decoded[1]
            strip = [_cut(held[frame], clips[key].region) if frame in held else None for frame in frames]
            yield key, strip if held.keys() & frames else Absent(Cause.CORRUPT, "none of its frames can be decoded")
            users.subtract(frames)
            held = {frame: picture for frame, picture in held.items() if users[frame]}


def _picture_stream(container: InputContainer) -> av.VideoStream | None:
    cover_art = av.stream.Disposition.attached_pic
    return next((stream for stream in container.streams.video if not stream.disposition & cover_art), None)


def _packets(container: InputContainer, stream: av.VideoStream) -> Iterator[Any]:
    return (packet for packet in container.demux(stream) if packet.size)


def _timeline(container: InputContainer, stream: av.VideoStream) -> Timeline | None:
    facts = [(p.pts, p.dts, p.duration, p.is_keyframe, p.is_discard) for p in _packets(container, stream)]
    if not facts:
        return None
    pts, dts, lengths, is_key, is_hidden = np.array(facts, float).T  # None becomes NaN
    tick = float(stream.time_base or 0)
    period = 1 / float(stream.guessed_rate or 25)

    # AVI stores no presentation times. With B-frames, those that FFmpeg makes up can't be trusted.
    is_exact = not np.isnan(pts).any() and not (container.format.name == "avi" and stream.codec_context.has_b_frames)
    if is_exact:
        stamps = pts * tick - origin(container)
    else:
        stamps = np.arange(len(facts)) * period if np.isnan(dts).any() else (dts - dts[0]) * tick
    packets = np.array([p for p in np.argsort(stamps, kind="stable") if not is_hidden[p]], np.intp)
    if not len(packets):
        return None

    # By time, not by place: in an open group of pictures, frames after a key frame depend on those before it.
    keys = np.concatenate([[0], np.flatnonzero(is_key)])
    restarts = keys[np.maximum(np.searchsorted(stamps[keys], stamps[packets], "right") - 1, 0)]
    last = lengths[packets[-1]] * tick
    end = float(stamps[packets[-1]] + (last if last > 0 else period))
    return Timeline(stamps[packets], end, packets, np.minimum(restarts, packets), is_exact)


def _pictures(container: InputContainer, timeline: Timeline, wanted: set[int]) -> Iterator[tuple[int, Picture]]:
    stream = _picture_stream(container)
    assert stream
    stream.codec_context.thread_count = 1  # files are decoded side by side instead
    aspect = float(stream.sample_aspect_ratio or 1)
    reformatter = VideoReformatter()
    if timeline.is_exact:
        frames = _decode_wanted(container, stream, timeline, wanted)
    else:
        frames = enumerate(frame for packet in container.demux(stream) for frame in _decoded(stream, packet))
    for number, frame in frames:
        if number in wanted:
            scale = min(1, MAX_PIXELS / max(frame.width * aspect, frame.height))
            width, height = round(frame.width * aspect * scale), round(frame.height * scale)
            picture = reformatter.reformat(frame, width, height, "rgb24").to_ndarray()
            yield number, np.rot90(picture.astype(np.uint8, copy=False), round(frame.rotation / 90))


def _decode_wanted(
    container: InputContainer, stream: av.VideoStream, timeline: Timeline, wanted: set[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Skips whole groups of pictures that hold no wanted frame, and the frames that no other frame refers to."""
    targets = {int(timeline.packets[frame]): frame for frame in wanted}
    needed = np.zeros(max(targets) + 2, bool)
    for place, frame in targets.items():
        needed[timeline.restarts[frame] : place + 1] = True

    numbers: dict[int | None, int] = {}  # by presentation time
    for place, packet in zip(range(len(needed) - 1), _packets(container, stream), strict=False):
        if not needed[place]:
            continue
        if place in targets:
            numbers[packet.pts] = targets[place]
        stream.codec_context.skip_frame = "DEFAULT" if place in targets else "NONREF"
        frames = _decoded(stream, packet)
        if not needed[place + 1]:
            frames += _decoded(stream, None)
            stream.codec_context.flush_buffers()
        yield from ((numbers[frame.pts], frame) for frame in frames if frame.pts in numbers)


def _decoded(stream: av.VideoStream, packet: Any) -> list[av.VideoFrame]:
    try:
        return stream.codec_context.decode(packet)
    except av.InvalidDataError:  # a damaged packet costs its own frame
        return []


def _cut(picture: Picture, region: Region | None) -> Picture:
    height, width = picture.shape[:2]
    left, top, right, bottom = region or (0, 0, 1, 1)
    return np.ascontiguousarray(picture[_pixels(top, bottom, height), _pixels(left, right, width)])


def _pixels(begin: float, end: float, size: int) -> slice:
    """At least one, however thin the region."""
    first = min(round(begin * size), size - 1)
    return slice(first, max(round(end * size), first + 1))
