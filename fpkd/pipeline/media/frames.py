"""Evenly spaced frames of each turn (eq. 6), decoding no more of the video than they need."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from fpkd.core.features import Absent, Cause
from fpkd.core.turns import Clip, Region
from fpkd.pipeline.inputs import Picture
from fpkd.pipeline.limits import MAX_FRAME_PIXELS, too_long
from fpkd.pipeline.media.container import DECODER_OPTIONS, cut_short, open_container, origin, packets_of, past_the_end
from fpkd.pipeline.media.headers import share_present
from fpkd.pipeline.media.pictures import picture_of

MAX_REORDERED = 16  # frames that may be stored after a key frame and shown before it
MAX_KEPT_BYTES = 8 * 10**6

NO_PICTURE = Absent(Cause.NO_STREAM, "it has no picture")
UNDECODABLE = Absent(Cause.CORRUPT, "none of its frames can be decoded: they are damaged, or too large")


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
    share = share_present(file)
    with contextlib.ExitStack() as opened:
        container = opened.enter_context(open_container(file))
        stream = picture_stream(container)
        if isinstance(stream, Absent):
            yield from ((key, stream) for key in clips)
            return
        # The packets are gone through twice. A short clip's are kept, as opening it again would decode a frame.
        kept = list(_packets(stream)) if 0 < (container.size or 0) <= MAX_KEPT_BYTES else []
        timeline = _timeline(container, stream, kept or _packets(stream))
        damage = cut_short(stream, timeline.end if timeline else 0, share)
        if timeline is None:
            yield from ((key, damage or NO_PICTURE) for key in clips)
            return

        chosen = {}
        for key, clip in clips.items():
            end = timeline.end if clip.end is None else min(clip.end, timeline.end)
            if damage and (clip.end is None or clip.end > timeline.end):
                yield key, damage
            elif clip.start and clip.start >= timeline.end:
                yield key, past_the_end(clip.start, timeline.end)
            elif refusal := too_long(end - clip.start):
                yield key, refusal
            else:
                chosen[key] = choose_frames(timeline.times, clip.start, end, count)
        if not kept:
            stream = opened.enter_context(open_container(file)).streams.video[container.streams.video.index(stream)]
        wanted = {frame for frames in chosen.values() for frame in frames}
        yield from _strips(_pictures(stream, kept or _packets(stream), timeline, wanted), chosen, clips)


def key_frame_groups(file: BinaryIO, clips: Mapping[str, Clip]) -> list[list[str]]:
    """The turns in order of time, grouped by the key frame before their start. Each group can be decoded by itself."""
    with open_container(file) as container:
        stream = picture_stream(container)
        timeline = None if isinstance(stream, Absent) else _timeline(container, stream, _packets(stream))
        if timeline is None or not (timeline.is_exact or container.format.name == "avi"):
            return [list(clips)]

    def restart(key: str) -> int:
        return int(timeline.restarts[choose_frames(timeline.times, clips[key].start, clips[key].start, 1)[0]])

    return [list(keys) for _, keys in itertools.groupby(sorted(clips, key=lambda key: clips[key].start), restart)]


def _strips(
    pictures: Iterator[tuple[int, Picture]], chosen: Mapping[str, list[int]], clips: Mapping[str, Clip]
) -> Iterator[tuple[str, list[Picture | None] | Absent]]:
    users = Counter(frame for frames in chosen.values() for frame in frames)
    held: dict[int, Picture] = {}
    reached = -1
    for key, frames in sorted(chosen.items(), key=lambda item: item[1][-1]):
        while reached < frames[-1] and (decoded := next(pictures, None)):
            reached, held[reached] = decoded[0], decoded[1]
        strip = [_cut(held[frame], clips[key].region) if frame in held else None for frame in frames]
        yield key, strip if held.keys() & frames else UNDECODABLE
        users.subtract(frames)
        held = {frame: picture for frame, picture in held.items() if users[frame]}


def picture_stream(container: InputContainer) -> av.VideoStream | Absent:
    cover_art = av.stream.Disposition.attached_pic
    stream = next((stream for stream in container.streams.video if not stream.disposition & cover_art), None)
    if stream is None:
        return NO_PICTURE
    if not stream.codec_context:
        return Absent(Cause.CORRUPT, "FFmpeg has no decoder for its picture")
    if stream.codec_context.width * stream.codec_context.height > MAX_FRAME_PIXELS:
        size = f"{stream.codec_context.width} x {stream.codec_context.height}"
        return Absent(Cause.TOO_LARGE, f"its frames of {size} have more than {MAX_FRAME_PIXELS:,} pixels")
    return stream


def _packets(stream: av.VideoStream) -> Iterator[Any]:
    return (packet for packet in packets_of(stream) if packet.size)


def _timeline(container: InputContainer, stream: av.VideoStream, stored: Iterable[Any]) -> Timeline | None:
    found = ((p.pts, p.dts, p.duration, p.is_keyframe, p.is_discard) for p in stored)
    facts = np.fromiter(found, np.dtype((float, 5)))  # None becomes NaN
    if not len(facts):
        return None
    pts, dts, lengths, is_key, is_hidden = facts.T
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


def _pictures(
    stream: av.VideoStream, packets: Iterable[Any], timeline: Timeline, wanted: set[int]
) -> Iterator[tuple[int, Picture]]:
    stream.codec_context.options = dict(DECODER_OPTIONS)  # for frames that grow in mid-stream
    stream.codec_context.thread_count = 1  # files are decoded side by side instead
    aspect = float(stream.sample_aspect_ratio or 1)
    reformatter = VideoReformatter()
    if timeline.is_exact:
        frames = _decode_wanted(stream, packets, timeline, wanted)
    elif stream.container.format.name == "avi":
        frames = _decode_in_step(stream, packets, timeline, wanted)
    else:
        frames = enumerate(frame for packet in itertools.chain(packets, [None]) for frame in _decoded(stream, packet))
    for number, frame in frames:
        if number in wanted:
            yield number, picture_of(frame, aspect, reformatter)


def _decode_wanted(
    stream: av.VideoStream, packets: Iterable[Any], timeline: Timeline, wanted: set[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Skips whole groups of pictures that hold no wanted frame, and the frames that no other frame refers to."""
    targets = {int(timeline.packets[frame]): frame for frame in wanted}
    needed = np.zeros(max(targets) + 2, bool)
    for place, frame in targets.items():
        needed[timeline.restarts[frame] : place + 1] = True

    numbers: dict[int | None, int] = {}  # by presentation time
    for place, packet in zip(range(len(needed) - 1), packets, strict=False):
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


def _decode_in_step(
    stream: av.VideoStream, packets: Iterable[Any], timeline: Timeline, wanted: set[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Skips whole groups of pictures in an AVI file, whose frames have no times to be known by.

    A decoder gives one frame a packet, a fixed number of packets late. The first frame shows how late.
    """
    needed = np.zeros(len(timeline.times), bool)
    for target in wanted:
        needed[timeline.restarts[max(0, target - MAX_REORDERED)] : target + 1] = True

    decoder, lag, number, is_skipping = stream.codec_context, None, -1, False
    for place, packet in enumerate(packets):
        is_owed = lag is None or (not is_skipping and needed[number + 1 : place].any())
        if not (is_owed or needed[place]):
            is_skipping = True
            continue
        if is_skipping:
            decoder.flush_buffers()
            number, is_skipping = place - 1, False
        for frame in _decoded(stream, packet):
            lag = place - decoder.reorder_depth if lag is None else lag
            number = place - decoder.reorder_depth - lag
            yield number, frame
    if not is_skipping:
        yield from enumerate(_decoded(stream, None), number + 1)


def _decoded(stream: av.VideoStream, packet: Any) -> list[av.VideoFrame]:
    try:
        return stream.codec_context.decode(packet)
    except (av.InvalidDataError, av.ArgumentError):  # a damaged or oversized packet costs its own frame
        return []


def _cut(picture: Picture, region: Region | None) -> Picture:
    height, width = picture.shape[:2]
    left, top, right, bottom = region or (0, 0, 1, 1)
    return np.ascontiguousarray(picture[_pixels(top, bottom, height), _pixels(left, right, width)])


def _pixels(begin: float, end: float, size: int) -> slice:
    """At least one, however thin the region."""
    first = min(round(begin * size), size - 1)
    return slice(first, max(round(end * size), first + 1))
