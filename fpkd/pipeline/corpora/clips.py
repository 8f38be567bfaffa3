"""The cells of a manifest's row that say what to hear and see."""

import os
import re
import unicodedata

from fpkd.core.turns import Clip, Region
from fpkd.pipeline.corpora.tables import Faults, Row, cell_of, parse_seconds
from fpkd.pipeline.limits import too_long

SOUND_SUFFIXES = ".aac .aif .aiff .amr .au .caf .flac .m4a .mka .mp3 .oga .ogg .opus .sph .wav .wma"
VIDEO_SUFFIXES = ".3gp .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogv .ts .webm .wmv"
MEDIA_SUFFIXES = frozenset(f"{SOUND_SUFFIXES} {VIDEO_SUFFIXES}".split())

URL = re.compile(r"[A-Za-z][\w+.:-]+://")
GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
CHANNEL_NAMES = {"left": 1, "l": 1, "right": 2, "r": 2}
CHANNEL_NUMBER = re.compile(r"(\d{1,3})(?:[.,]0+)?")
HALVES: dict[str, Region] = {
    "left": (0.0, 0.0, 0.5, 1.0),
    "right": (0.5, 0.0, 1.0, 1.0),
    "top": (0.0, 0.0, 1.0, 0.5),
    "bottom": (0.0, 0.5, 1.0, 1.0),
}
OR_RENAME = "rename the column if it means something else"


def clips_of(row: Row, base: str, line: int, faults: Faults) -> tuple[Clip | None, Clip | None]:
    """The row's sound and its picture."""
    span = _span(row, line, faults)
    start, end = span or (0.0, None)
    video = _path(row.get("video", ""), base, line, faults)
    audio = _path(row.get("audio", ""), base, line, faults) or video
    clips = (
        Clip(audio, start, end, channel=_channel(row.get("channel", ""), line, faults)) if audio else None,
        Clip(video, start, end, _region(row.get("region", ""), line, faults)) if video else None,
    )
    return clips if span else (None, None)  # so that a faulty time is not also reported as out of order


def times_alone(row: Row) -> Row:
    """In seconds, for a row that has times and no file to cut by them. They are kept among its other columns."""
    if row.get("audio") or row.get("video"):
        return {}
    times = {column: parse_seconds(row.get(column, "")) for column in ("start", "end")}
    return {column: cell_of(seconds) for column, seconds in times.items() if seconds is not None}


def is_span(start: str, end: str) -> bool:
    """Whether these cells could be a turn's times."""
    first, last = parse_seconds(start), parse_seconds(end or start)
    return first is not None and last is not None and first <= last and not too_long(last - first)


def check_decimal_marks(rows: list[tuple[int, Row]], faults: Faults) -> None:
    """`1,200` is 1.2 seconds, but among times such as `83.5` it may as well be 1200."""
    times = [(line, row[column]) for line, row in rows for column in ("start", "end") if column in row]
    marks = {mark for mark in ".," for _, cell in times if mark in cell and ":" not in cell}
    if len(marks) == 2:
        decimal = {mark for mark in marks for _, cell in times if mark in cell and not GROUPED.fullmatch(cell)}
        for line, cell in times:
            if (grouped := GROUPED.fullmatch(cell)) and grouped[1] not in decimal:
                faults.add(line, "{!r} may have a thousands separator; write times with one decimal mark alone", cell)


def _path(cell: str, base: str, line: int, faults: Faults) -> str | None:
    if not cell:
        return None
    if URL.match(cell):
        faults.add(line, "{!r} is a URL, and only local files are opened; give the path of a copy", cell)
    return local_path(cell, base)


def local_path(cell: str, base: str) -> str:
    path = os.path.normpath(os.path.join(base, os.path.expanduser(cell.replace("\\", "/"))))
    if cell.isascii():
        return path
    # macOS stores an accent apart from its letter, and editors type them as one.
    spellings = (path, *(base + unicodedata.normalize(form, path[len(base) :]) for form in ("NFC", "NFD")))
    return next(filter(os.path.exists, spellings), path) if path.startswith(base) else path


def _span(row: Row, line: int, faults: Faults) -> tuple[float, float | None] | None:
    times = {column: parse_seconds(row[column]) for column in ("start", "end") if row.get(column)}
    for column, seconds in times.items():
        if seconds is None:
            faults.add(line, "the {} {!r} is not a time such as 83.5 or 00:01:23.5", column, row[column])
    if None in times.values():
        return None
    start, end = times.get("start") or 0.0, times.get("end")
    if end is not None and end < start:
        faults.add(line, "the end ({}) is before the start ({})", row["end"], row["start"])
    if end is not None and (refusal := too_long(end - start)):
        faults.add(line, "{}, which is the limit; times are in seconds", refusal.detail)
    return start, end


def _channel(cell: str, line: int, faults: Faults) -> int | None:
    if not cell:
        return None
    channel = int(number[1]) if (number := CHANNEL_NUMBER.fullmatch(cell)) else CHANNEL_NAMES.get(cell.lower())
    if channel == 0:
        faults.add(line, "the channel 0 could be the first or the mix; count from 1, and leave it empty for the mix")
    elif channel is None:
        faults.add(line, "the channel {!r} is not left, right or a number from 1; " + OR_RENAME, cell)
    return channel or None


def _region(cell: str, line: int, faults: Faults) -> Region | None:
    if not cell or cell.lower() in HALVES:
        return HALVES.get(cell.lower())
    parts = re.sub(r"""[][()"';]|,\s""", " ", cell).split()  # a comma before a digit is a decimal one, unless it is all
    try:
        left, top, right, bottom = (
            float(p.replace(",", ".")) for p in (parts[0].split(",") if len(parts) == 1 else parts)
        )
        if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
            return left, top, right, bottom
        advice = "the region {!r} is empty or outside the picture; give its left, top, right and bottom from 0 to 1"
    except ValueError:
        advice = "the region {!r} is not left, right, top, bottom or four shares such as 0 0 0.5 1; " + OR_RENAME
    faults.add(line, advice, cell)
    return None
