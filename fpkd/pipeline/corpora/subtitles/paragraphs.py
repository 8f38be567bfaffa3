"""Transcripts in plain text, which at most say when a paragraph starts: Otter's, Zoom's, Teams', Meet's, Whisper's."""

import bisect
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from fpkd.core.errors import FpkdError
from fpkd.pipeline.corpora.subtitles.captions import Caption
from fpkd.pipeline.corpora.subtitles.speakers import is_plain_name, prefixed_name
from fpkd.pipeline.corpora.tables import Faults, parse_seconds

TIME = r"(?P<time>(?:\d{1,2}:)?\d{1,3}:[0-5]\d(?:\.\d{1,3})?)"
ZOOM_HEADING = re.compile(rf"\[(?P<name>.{{0,100}})\]\s+{TIME}")  # [Anna] 10:00:03
HEADING = re.compile(rf"(?P<name>\S.{{0,100}}?)(?:\s\s+|\t){TIME}")  # Anna  0:03
WEAK_HEADING = re.compile(rf"(?:(?P<name>\S.{{0,60}}?) )?[(\[]?{TIME}[)\]]?:?")  # Anna (0:03), or 0:03 alone
TIME_FIRST = re.compile(rf"[(\[]?{TIME}[)\]]?(?:\s+(?P<words>.*))?")  # 10:00:03 Hello.
CHAT = re.compile(r"From\s.{1,200}?:|[^\t]{1,100}:\t")
FOOTER = re.compile(
    r"Transcribed by (?:https://)?otter\.ai|.{1,100} (?:started|stopped) transcription"
    r"|(?:Meeting|Transcription) ended after \d.{0,20}|This editable transcript was computer generated.*"
)
EVENT = re.compile(r"[^\Wa-z][^:!?]{0,100} (?:joined|left) the meeting")  # Teams', after an empty line
SPELLED_TIME = re.compile(r"(\d+ (hour|minute|second)s?(, |$))+")  # which YouTube adds for screen readers
TITLE = re.compile(r"[^.,!?]{1,60}")
FOLDER_TIME = re.compile(r"\d{4}-\d\d-\d\d (\d\d\.\d\d\.\d\d)")

HOUR, DAY = 3600, 86400
CHARACTERS_A_SECOND = 12  # of slow speech, for the last paragraph's end
DISORDER_SECONDS = 60  # live captions come a little out of order

# What a transcript's times are counted from: the recording's start, the time in its folder's name, and so on.
Origin = Literal["recording", "folder", "first turn", "none"]


class Paragraph(NamedTuple):
    line: int
    start: float
    speaker: str
    rows: list[str]


def paragraphs(rows: Sequence[str]) -> list[Paragraph]:
    """By the layout that fits more rows. What stands above the first is a title, a date or a summary."""
    rows = ["" if FOOTER.fullmatch(row.strip()) else row.strip() for row in rows]
    for place in range(1, len(rows)):
        if not rows[place - 1] and EVENT.fullmatch(rows[place]):
            rows[place] = ""
    found = max(_under_headings(rows), _after_times(rows), key=lambda found: sum(bool(p.rows) for p in found))
    if found and _ends_in_footer(found, rows):
        found[-1].rows.pop()
    if _has_chapters(found, rows):
        found = [p._replace(rows=p.rows[:1]) for p in found]
    if len(found) > 1 and not found[0].speaker and found[1].speaker and found[0].start > found[1].start:
        return found[1:]  # the first was the recording's length
    # Meet gives no time for its first five minutes.
    names = {prefixed_name(row) for paragraph in found for row in paragraph.rows} - {None}
    above = rows[: found[0].line - 1] if found else []
    first = next((n for n, row in enumerate(above) if prefixed_name(row) in names), None)
    return found if first is None else [Paragraph(first + 1, 0, "", above[first:]), *found]


def _ends_in_footer(found: Sequence[Paragraph], rows: Sequence[str]) -> bool:
    """Teams says who started and who stopped the transcription, in the meeting's language."""
    last = found[-1].rows[-1] if len(found[-1].rows) > 1 else "."
    names = {f"{paragraph.speaker} " for paragraph in found if paragraph.speaker}
    above = rows[: found[0].line - 1]
    return last[-1].isalpha() and any(last.startswith(name) and row.startswith(name) for name in names for row in above)


def _has_chapters(found: Sequence[Paragraph], rows: Sequence[str]) -> bool:
    """YouTube's transcript panel has one row under each time, and each chapter's title above its first time."""
    if not found or found[0].line != 2 or rows[1] != "0:00" or any(p.speaker or len(p.rows) > 2 for p in found):
        return False
    titles = [rows[0], *(paragraph.rows[1] for paragraph in found if paragraph.rows[1:])]
    is_rare = 2 * len(titles[1:]) < len(found) and not found[-1].rows[1:]
    return is_rare and all(TITLE.fullmatch(title) and not title[0].islower() for title in titles)


def _under_headings(rows: Sequence[str]) -> list[Paragraph]:
    found: list[Paragraph] = []
    for line, row in enumerate(rows, 1):
        match = ZOOM_HEADING.fullmatch(row) or HEADING.fullmatch(row)
        if not match and not (found and found[-1].line == line - 1):  # right under a heading, "10:30" is words
            weak = WEAK_HEADING.fullmatch(row)
            match = weak if weak and (not weak["name"] or is_plain_name(weak["name"])) else None
        if match:
            speaker = found[-1].speaker if found and match["name"] is None else match["name"] or ""
            found.append(Paragraph(line, parse_seconds(match["time"]) or 0, speaker.removesuffix(":"), []))
        elif found and row and not (found[-1].line == line - 1 and SPELLED_TIME.fullmatch(row)):
            found[-1].rows.append(row)
    return found


def _after_times(rows: Sequence[str]) -> list[Paragraph]:
    found: list[Paragraph] = []
    for line, row in enumerate(rows, 1):
        if match := TIME_FIRST.fullmatch(row):
            found.append(Paragraph(line, parse_seconds(match["time"]) or 0, "", []))
        if found and (words := match["words"] if match else row):
            found[-1].rows.append(words)
    return found


def origin_of(path: Path, found: Sequence[Paragraph], rows: Sequence[str]) -> tuple[Origin, float | None]:
    """Zoom's saved captions give the time of day. The folder that it records into is named after its start."""
    row, first = rows[found[0].line - 1].strip(), found[0].start
    if not (ZOOM_HEADING.fullmatch(row) or re.match(r"\d\d:\d\d:\d\d\s", row)):
        return "recording", None
    if folder := FOLDER_TIME.match(path.absolute().parent.name):
        began = parse_seconds(folder[1].replace(".", ":")) or 0
        if (first - began) % DAY < HOUR:
            return "folder", began
    return ("recording", None) if first < HOUR else ("first turn", first)


def timed_captions(path: Path, found: Sequence[Paragraph], zero: float | None) -> list[Caption]:
    """Each lasts until the next begins. `zero` is the time of day from which times are counted, if they are such."""
    if 2 * sum(bool(paragraph.rows and CHAT.match(paragraph.rows[0])) for paragraph in found) > len(found):
        raise FpkdError(f"{path} is a meeting's chat, which was typed. Give the transcript of what was said.")
    starts = [p.start if zero is None else max(0, (p.start - zero + HOUR) % DAY - HOUR) for p in found]
    faults = Faults(path)
    for before, start, paragraph in zip(starts, starts[1:], found[1:], strict=False):
        if start < before - DISORDER_SECONDS:
            faults.add(paragraph.line, "this time is earlier than the one before it")
    faults.raise_any()
    ordered, captions = sorted(starts), []
    for start, paragraph in zip(starts, found, strict=True):
        words, following = "\n".join(paragraph.rows), bisect.bisect_right(ordered, start)
        seconds = max(1, len(words.split(": ", 1)[-1] if prefixed_name(words) else words) / CHARACTERS_A_SECOND)
        end = ordered[following] if following < len(ordered) else start + seconds
        captions.append(Caption.of(start, end, words, paragraph.speaker))
    return captions


def first_named_row(rows: Sequence[str]) -> int | None:
    """In a transcript with no times, where most rows are like "Anna: Hello." Else None."""
    named = [n for n, row in enumerate(rows) if (name := prefixed_name(row.strip())) and is_plain_name(name)]
    filled = sum(bool(row.strip()) for row in rows)
    return named[0] if 2 * len(named) >= max(filled, 1) else None


def untimed_captions(rows: Sequence[str]) -> list[Caption]:
    return [Caption.of(0, 0, row) for row in rows[first_named_row(rows) :] if not FOOTER.fullmatch(row.strip())]
