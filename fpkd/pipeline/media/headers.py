"""Comparing the length that a file's header states with the bytes that are there. FFmpeg tells of no difference."""

import os
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

MAX_CHUNKS = 10_000  # before the sound; an MP4 in fragments has two for each
MIN_UNCOUNTED_BYTES = 1024  # fewer, after the stated end, are padding
MAX_PADDING_BYTES = 2**16  # and so are zeros, up to this many
# What a program writes for a length that it can't know yet: about 2 or 4 GB, or all ones.
UNKNOWN_SIZES = (range(0x7F000000, 0x7F000100), range(0x7FFF0000, 0x80000100), range(0xFFFF0000, 2**32))
TAG = re.compile(rb"ID3[\2-\4]|TAG|APETAGEX")
CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")


class Samples(NamedTuple):
    """The run of bytes in which a WAV, AIFF or AU file keeps its sound."""

    start: int
    size: int  # as stated
    field: int  # where it is stated
    form: str  # and how, as `struct` has it


def share_present(file: BinaryIO) -> float:
    """Of the bytes that the header promises. Less than 1 for a file that is cut short."""
    total = file.seek(0, os.SEEK_END)
    start, size = (samples.start, samples.size) if (samples := _samples(file)) else _promised(file)
    is_unknown = size <= 0 or size >= 2**55 or any(size in sizes for sizes in UNKNOWN_SIZES)
    return 1 if is_unknown else min(1, max(1, total - start) / size)


def correction(file: BinaryIO) -> tuple[int, bytes] | None:
    """Where and what to write into a header that a recorder did not bring up to date."""
    if not (samples := _samples(file)):
        return None
    total, end = file.seek(0, os.SEEK_END), samples.start + samples.size
    if total - end < MIN_UNCOUNTED_BYTES:
        return None
    for place in (end, end + samples.size % 2):
        after = _read(file, place, 8)
        size = struct.unpack(samples.form[0] + "I", after[4:])[0]
        if TAG.match(after) or (CHUNK_NAME.match(after) and (place + size <= total or after.startswith(b"RIFF"))):
            return None
    if total - end <= MAX_PADDING_BYTES and not any(_read(file, end, total - end)):
        return None
    largest = 2 ** (8 * struct.calcsize(samples.form)) - 1
    return samples.field, struct.pack(samples.form, min(total - samples.start, largest))


def wav_starts(file: BinaryIO) -> list[int]:
    """Of each of several WAV files that were joined byte by byte."""
    starts, place = [], 0
    while (head := _read(file, place, 12)).startswith(b"RIFF") and head.endswith(b"WAVE"):
        starts.append(place)
        place += 8 + int.from_bytes(head[4:8], "little")
    return starts


def _read(file: BinaryIO, place: int, count: int) -> bytes:
    """With zeros for what lies past the end."""
    file.seek(min(place, file.seek(0, os.SEEK_END)))
    return file.read(count).ljust(count, b"\0")


def _samples(file: BinaryIO) -> Samples | None:
    head = _read(file, 0, 36)
    match head[:4], head[8:12]:
        case b"RIFF", b"WAVE":
            return _chunk(file, b"data", "<I")
        case b"RF64" | b"BW64", b"WAVE":
            found = _chunk(file, b"data", "<I")
            return found and Samples(found.start, int.from_bytes(head[28:], "little"), 28, "<Q")
        case b"FORM", b"AIFF" | b"AIFC":
            return _chunk(file, b"SSND", ">I")
        case b".snd", _:
            return Samples(int.from_bytes(head[4:8]), int.from_bytes(head[8:12]), 8, ">I")
    return None


def _chunk(file: BinaryIO, wanted: bytes, form: str) -> Samples | None:
    place = 12
    for _ in range(MAX_CHUNKS):
        name, size = struct.unpack(f"{form[0]}4sI", _read(file, place, 8))
        if name == wanted:
            return Samples(place + 8, size, place + 4, form)
        if not any(name):
            break
        place += 8 + size + size % 2
    return None


def _promised(file: BinaryIO) -> tuple[int, int]:
    """The start and the size of the content, in the other formats that state them."""
    head = _read(file, 0, 128)
    if head.startswith(b"RIFF"):  # AVI
        return 8, int.from_bytes(head[4:8], "little")
    if head.startswith(b"riff"):  # Wave64
        return 0, int.from_bytes(head[16:24], "little")
    if head[4:8] == b"ftyp":
        return max(_media_boxes(file), default=(0, 0))
    if head.startswith(b"\x1a\x45\xdf\xa3") and (segment := re.search(rb"\x18\x53\x80\x67\x01(.{7})", head, re.S)):
        return segment.end(), int.from_bytes(segment[1])  # Matroska
    start = 10 + sum(byte << 7 * n for n, byte in enumerate(head[9:5:-1])) if head.startswith(b"ID3") else 0
    if xing := re.match(rb"\xff.{12,37}(?:Xing|Info)\0\0\0[\3\7\13\17].{4}(.{4})", _read(file, start, 64), re.S):
        return start, int.from_bytes(xing[1])  # MP3
    return 0, 0


def _media_boxes(file: BinaryIO) -> Iterator[tuple[int, int]]:
    place = 0
    for _ in range(MAX_CHUNKS):
        size, name, long_size = struct.unpack(">I4sQ", _read(file, place, 16))
        if (size := long_size if size == 1 else size) < 8:
            return
        if name == b"mdat":
            yield place, size
        place += size
