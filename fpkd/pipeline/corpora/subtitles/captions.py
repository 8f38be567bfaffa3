"""A caption: what a file shows at one time, without its markup."""

import html
import re
from collections.abc import Iterator
from typing import NamedTuple, Self

from ftfy.fixes import remove_control_chars, remove_terminal_escapes

VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>\n]*)>", re.IGNORECASE)
# Only tags that subtitles have, so that other words in angle brackets stay.
MARKUP = re.compile(
    r"<rt>[^<]*|</?(?:[bcisuv]|em|strong|mark|font|span|lang|ruby|rt|br)(?:[\s./][^<>]*)?>|<[\d:.]+>"
    r"|\{(?:\\[^{}]*|/?[biu]|[yY]:[biu]+)\}|[\u200e\u200f\u202a-\u202e]",
    re.IGNORECASE,
)
BREAK = re.compile(r"<br\s*/?>|\[br\]", re.IGNORECASE)
# Where a second speaker begins within a line. "U.S.-China" is one word.
STOP = r"(?<=[.!?\u2026\"\u201d)\]\u3002\uff01\uff1f\uff09])"
DASH = r"[-\u2010-\u2015]"
LATER_DASH = re.compile(rf"{STOP}(?:\s+(?={DASH}(?:\s|[^-\d]))|(?<![A-Z]\.)(?={DASH}\s?[^\W\d_a-z]))")
ONLY_DASH = re.compile(rf"{STOP}\s+(?=-\s?[A-Z])")
CHEVRONS = re.compile(r"\s+(?=>>+\s)")


class Line(NamedTuple):
    voice: str
    text: str


class Caption(NamedTuple):
    start: float
    end: float
    lines: list[Line]
    source: str = ""  # with its markup, which may highlight a word

    @classmethod
    def of(cls, start: float, end: float, source: str, voice: str = "") -> Self:
        return cls(start, end, list(_lines(source, voice)), source)

    @property
    def text(self) -> str:
        return " ".join(line.text for line in self.lines)


def printable(text: str) -> str:
    return remove_control_chars(remove_terminal_escapes(text))


def _lines(source: str, voice: str) -> Iterator[Line]:
    pieces = VOICE.split(BREAK.sub("\n", source))
    for name, said in zip([voice, *pieces[1::2]], pieces[::2], strict=True):
        for row in MARKUP.sub("", said).split("\n"):
            words = " ".join(_unescaped(row).split())
            if re.match(DASH, words):
                words = LATER_DASH.sub("\n", words)
            elif not (name or ": " in words):
                words = ONLY_DASH.sub("\n", words)
            for part in filter(None, CHEVRONS.sub("\n", words).split("\n")):
                yield Line(" ".join(_unescaped(name).split()), part)


def _unescaped(text: str) -> str:
    """Whole entities only: left alone, `html` also reads the "&not" of "R&notes" as one."""
    return re.sub(r"&#?\w{1,32};", lambda match: html.unescape(match[0]), text)
