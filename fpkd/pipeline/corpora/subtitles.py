"""Subtitles as turns: who says what, and when. SRT, WebVTT and ASS."""

import html
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pysubs2
from ftfy.fixes import remove_control_chars, remove_terminal_escapes

from fpkd.core.errors import FpkdError
from fpkd.pipeline.corpora.tables import Faults, parse_seconds, read_text

SUFFIXES = (".srt", ".vtt", ".ass", ".ssa")
TIMING = re.compile(r"\s*([\d:.,]+)\s*-+>\s*([\d:.,]+)(?:\s.*)?")
VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>\n]*)>", re.IGNORECASE)
# Only tags that subtitles have, so that other words in angle brackets stay.
MARKUP = re.compile(
    r"<rt>[^<]*|</?(?:[bcisuv]|em|strong|font|span|lang|ruby|rt|br)(?:[\s./][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}"
    r"|[\u200e\u200f\u202a-\u202e]",
    re.IGNORECASE,
)
NEW_SPEAKER = re.compile(r"(?:[-\u2010-\u2015](?![-\d])|>>+)\s*")
PREFIX = re.compile(r"\[?([^\W\d][^:\uff1a!?\"\[\]]{0,47}?)\]?\s?(?::\s+|:$|\uff1a\s*)(.*)")
SENTENCE = re.compile(r"[A-Z].* [a-z]+")  # I said
DESCRIPTION = re.compile(r"(?:\[[^\[\]]*\]|\([^()]*\)|[\u266a\u266b\s])*")  # [door slams]
OWN_HEADER = "WEBVTT - emotions predicted by fpkd"
OWN_LABEL = re.compile(r"(-->.*\n(?:<v [^>]*>)?)\[(?:no label|.*?%; [a-z0-9_+-]+)\]")  # not among the words

ROLLING_SHARE = 0.4  # of cues that begin with the line before, from which captions are taken to scroll
NAMED_SHARE = 1 / 3  # of cues that begin with a name, from which the file is taken to name every change of speaker
ALL_NAMED_SHARE = 0.8  # from which even "anna lee:" is a name


class Cue(NamedTuple):
    start: float
    end: float
    speaker: str
    text: str


class Line(NamedTuple):
    voice: str
    text: str


class Caption(NamedTuple):
    start: float
    end: float
    lines: list[Line]


def read_subtitles(path: Path) -> list[Cue]:
    """In order of time. A caption with several speakers is divided among them by the length of their words."""
    text = remove_control_chars(remove_terminal_escapes(re.sub(r"\r\n?", "\n", read_text(path))))
    if text.startswith(OWN_HEADER):
        text = OWN_LABEL.sub(r"\1", text)
    found = _ass(path, text) if re.search(r"^\[Events\]", text, re.MULTILINE) else _timed_text(path, text)
    captions = _unrolled(sorted((caption for caption in found if caption.lines), key=lambda caption: caption.start))
    names, names_every_change = _names(captions)
    cues, speaker = [], ""
    for start, end, lines in captions:
        parts = _parts(lines, names, speaker if names_every_change else "")
        speaker = parts[-1].voice
        parts = [part for part in parts if not DESCRIPTION.fullmatch(part.text)]
        pace, at = (end - start) / max(1, sum(len(part.text) for part in parts)), start
        for voice, words in parts:
            cues.append(Cue(round(at, 3), round(at := at + pace * len(words), 3), voice, words))
    if not cues:
        raise FpkdError(f"{path} has no subtitles with words in them. It should be an SRT, WebVTT or ASS file.")
    return cues


def _timed_text(path: Path, text: str) -> list[Caption]:
    """pysubs2 reads these too, but takes WebVTT's notes and cue names for words, and its word timings for cues."""
    rows, faults = text.split("\n"), Faults(path)
    is_vtt = text.lstrip().startswith("WEBVTT")
    timings = [n for n, row in enumerate(rows) if TIMING.fullmatch(row) or re.match(r"\s*\d+:\d\S*\s*-->", row)]
    captions = []
    for place, following in zip(timings, [*timings[1:], len(rows) + 1], strict=False):
        match = TIMING.fullmatch(rows[place])
        start, end = map(parse_seconds, match.groups()) if match else (None, None)
        if start is None or end is None:
            faults.add(place + 1, f"{rows[place].strip()!r} is not a span such as 00:01:23,500 --> 00:01:25,000")
        elif end < start:
            faults.add(place + 1, "this subtitle ends before it starts")
        else:
            body = rows[place + 1 : following]
            if is_vtt:  # after an empty line come notes, and the next cue's name
                body = list(itertools.takewhile(bool, body))
            elif body and following < len(rows) and body[-1].strip().isdecimal():
                body.pop()  # the next one's number
            captions.append(Caption(start, end, list(_lines("\n".join(body)))))
    faults.raise_any()
    return captions


def _ass(path: Path, text: str) -> list[Caption]:
    try:
        events = pysubs2.SSAFile.from_string(text, "ass")
    except (pysubs2.Pysubs2Error, ValueError, LookupError) as error:
        raise FpkdError(f"Can't read {path} as ASS subtitles: {error}") from error
    return [
        Caption(event.start / 1000, max(event.start, event.end) / 1000, list(_lines(event.plaintext, event.name)))
        for event in events
        if not (event.is_comment or event.is_drawing)
    ]


def _lines(body: str, voice: str = "") -> Iterator[Line]:
    pieces = VOICE.split(re.sub(r"(?i)<br\s*/?>", "\n", body))
    for name, said in zip([voice, *pieces[1::2]], pieces[::2], strict=True):
        for line in MARKUP.sub("", said).split("\n"):
            if words := " ".join(_unescaped(line).split()):
                yield Line(_unescaped(name).strip(), words)


def _unescaped(text: str) -> str:
    """Whole entities only: left alone, `html` also reads the "&not" of "R&notes" as one."""
    return re.sub(r"&#?\w+;", lambda match: html.unescape(match[0]), text)


def _unrolled(captions: list[Caption]) -> list[Caption]:
    """Live and automatic captions scroll: each repeats the lines of the one before."""
    repeats = [now.lines[0] in before.lines for before, now in itertools.pairwise(captions)]
    scrolls = any(repeat and len(now.lines) > 1 for repeat, now in zip(repeats, captions[1:], strict=True))
    if not scrolls or sum(repeats) < max(2, ROLLING_SHARE * len(repeats)):
        return captions
    unrolled = captions[:1]
    for before, now in itertools.pairwise(captions):
        shared = next(n for n in range(len(now.lines), -1, -1) if not n or before.lines[-n:] == now.lines[:n])
        if now.lines[shared:]:
            unrolled.append(now._replace(lines=now.lines[shared:]))
        else:
            unrolled[-1] = unrolled[-1]._replace(end=max(now.end, unrolled[-1].end))
    return unrolled


def _names(captions: list[Caption]) -> tuple[set[str], bool]:
    """The prefixes that are speakers, as "Listen:" is not, and whether a caption without one goes on with the last."""
    prefixes = Counter(
        match[1]
        for caption in captions
        for line in caption.lines
        if not line.voice and (match := PREFIX.fullmatch(_undashed(line.text)))
    )
    if prefixes.total() >= max(2, ALL_NAMED_SHARE * len(captions)):
        return {name for name in prefixes if len(name.split()) <= 6 and not SENTENCE.fullmatch(name)}, True
    likely = {n: count for n, count in prefixes.items() if len(n.split()) <= 3 and not re.search(r"(^|\s)[a-z]|,", n)}
    is_common = sum(likely.values()) >= NAMED_SHARE * len(captions)
    return {name for name, count in likely.items() if is_common or count > 1 or name.isupper()}, is_common


def _undashed(text: str) -> str:
    return text[match.end() :] if (match := NEW_SPEAKER.match(text)) else text


def _parts(lines: list[Line], names: set[str], speaker: str) -> list[Line]:
    """Joins each speaker's lines."""
    parts: list[Line] = []
    for place, (voice, text) in enumerate(lines):
        words = _undashed(text)
        is_new = words != text or voice != lines[max(place - 1, 0)].voice
        if not voice and (match := PREFIX.fullmatch(words)) and match[1] in names:
            voice, words, is_new = match[1], match[2], True
        if parts and not is_new:
            parts[-1] = parts[-1]._replace(text=f"{parts[-1].text} {words}".strip())
        else:
            parts.append(Line(voice or ("" if is_new else speaker), words))
    return parts
