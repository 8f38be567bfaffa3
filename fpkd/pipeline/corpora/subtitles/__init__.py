"""Subtitles and transcripts as turns: who says what, and when."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from fpkd.core.errors import FpkdError
from fpkd.core.turns import INPUTS
from fpkd.pipeline.corpora.columns import may_mean
from fpkd.pipeline.corpora.subtitles import paragraphs, timed
from fpkd.pipeline.corpora.subtitles.captions import Caption, printable
from fpkd.pipeline.corpora.subtitles.repeats import unstaggered, without_repeats
from fpkd.pipeline.corpora.subtitles.speakers import by_speaker
from fpkd.pipeline.corpora.tables import read_text

SUFFIXES = (".srt", ".vtt", ".ass", ".ssa", ".sbv")
SHARED_SUFFIXES = (".json", ".tsv", ".txt")  # which manifests have too
DOCUMENT_SUFFIXES = (".doc", ".docx", ".odt", ".pdf", ".rtf")
OWN_HEADER = "WEBVTT - emotions predicted by fpkd"
OWN_LABEL = re.compile(r"(-->.*\n(?:<v [^>]*>)?)\[(?:no label|.*?; [a-z0-9_+-]+)\]")  # not among the words
SEPARATOR = re.compile(r"[,;\t|]")

SHARED_SECONDS = 60  # the longest paragraph whose time is divided among its speakers


class Cue(NamedTuple):
    start: float
    end: float
    speaker: str
    text: str


class Transcript(NamedTuple):
    cues: list[Cue]
    origin: paragraphs.Origin


Reader = Callable[[Path, str], Transcript]


def read_subtitles(path: Path) -> list[Cue]:
    return read_transcript(path).cues


def read_transcript(path: Path) -> Transcript:
    """In order of time. Its content decides the format, whatever its ending."""
    if path.suffix.lower() in DOCUMENT_SUFFIXES:
        raise FpkdError(f"Can't read {path}: export the transcript as WebVTT or SRT, or save it as plain text.")
    text = _text(path)
    transcript = (_reader(text) or _subtitles)(path, text)
    if not transcript.cues:
        raise FpkdError(
            f"{path} has no subtitles with words in them. It should be an SRT, WebVTT, SBV or ASS file, "
            "Whisper's JSON or TSV, or a meeting's transcript in plain text."
        )
    return transcript


def is_transcript(path: Path) -> bool:
    """As against a manifest, a recording or anything else."""
    if path.suffix.lower() not in SHARED_SUFFIXES:
        return path.suffix.lower() in SUFFIXES
    try:
        return _reader(_text(path)) is not None
    except FpkdError:
        return False


def _text(path: Path) -> str:
    text = printable(re.sub(r"\r{0,3}\n|\r", "\n", read_text(path)))
    return OWN_LABEL.sub(r"\1", text) if text.startswith(OWN_HEADER) else text


def _reader(text: str) -> Reader | None:
    if text.lstrip().startswith("WEBVTT"):
        return _subtitles
    if timed.json_segments(text) is not None:
        return lambda path, text: _segments(timed.read_json(path, text))
    if timed.tsv_rows(text):
        return lambda path, text: _segments(timed.read_tsv(path, text))
    rows = text.split("\n")
    if re.match(r'\s*(?:\[\s*)?\{\s*"', text) or _is_header(next(filter(str.strip, rows), "")):
        return None
    if (first := next((n for n, row in enumerate(rows) if timed.timing(row) or _is_ass(row)), None)) is not None:
        reader = _subtitles
    elif found := paragraphs.paragraphs(rows):
        first, reader = found[0].line - 1, _paragraphs
    elif (first := paragraphs.first_named_row(rows)) is not None:
        reader = _untimed
    else:
        return None
    is_row = first > 0 and SEPARATOR.search(rows[first - 1]) and SEPARATOR.search(rows[first])
    return None if any(map(_is_header, rows[:first])) or (is_row and reader is not _subtitles) else reader


def _is_header(row: str) -> bool:
    """Of a manifest, whose cells may look like anything. Words that follow a time or a name are none."""
    cells = [cell.strip(' "').lower() for cell in SEPARATOR.split(row)]
    named = not {*INPUTS, "utterance", "id"}.isdisjoint(cells) or sum(bool(may_mean(cell)) for cell in cells) > 1
    return named and not re.match(r"\s*(?:\[|\d+:)", row)


def _is_ass(text: str) -> bool:
    return bool(re.search(r"^\[Events\]", text, re.MULTILINE))


def _subtitles(path: Path, text: str) -> Transcript:
    is_ass = _is_ass(text)
    captions = without_repeats(_in_order((timed.read_ass if is_ass else timed.read_cues)(path, text)))
    cues = _cues(captions)
    is_exact = is_ass or text.startswith(OWN_HEADER) or any(cue.speaker for cue in cues)
    return Transcript(cues if is_exact else _cues(unstaggered(captions)), "recording")


def _segments(captions: Sequence[Caption]) -> Transcript:
    return Transcript(_cues(_in_order(captions)), "recording")


def _paragraphs(path: Path, text: str) -> Transcript:
    rows = text.split("\n")
    found = paragraphs.paragraphs(rows)
    origin, zero = paragraphs.origin_of(path, found, rows)
    captions = _in_order(paragraphs.timed_captions(path, found, zero))
    is_sparse = any(
        len(parts) > 1 and caption.end - caption.start > SHARED_SECONDS
        for caption, parts in zip(captions, by_speaker(captions), strict=True)
    )
    cues = _cues(captions)
    # A video's chapters, as its description lists them, have a few words for minutes of speech.
    is_outline = len(cues) > 1 and all(not cue.speaker and cue.end - cue.start > len(cue.text) for cue in cues[:-1])
    return Transcript(cues, "none" if is_sparse or (is_outline and origin == "recording") else origin)


def _untimed(path: Path, text: str) -> Transcript:
    return Transcript(_cues(_in_order(paragraphs.untimed_captions(text.split("\n")))), "none")


def _in_order(captions: Sequence[Caption]) -> list[Caption]:
    return sorted((caption for caption in captions if caption.lines), key=lambda caption: caption.start)


def _cues(captions: Sequence[Caption]) -> list[Cue]:
    """A caption with several speakers is divided among them by the length of their words."""
    cues = []
    for caption, parts in zip(captions, by_speaker(captions), strict=True):
        pace, at = (caption.end - caption.start) / max(1, sum(len(part.text) for part in parts)), caption.start
        for voice, words in parts:
            cues.append(Cue(round(at, 3), round(at := at + pace * len(words), 3), voice, words))
    return cues
