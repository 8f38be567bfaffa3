"""Files that give each caption's start and end: SRT, WebVTT, SBV, ASS, and Whisper's JSON and TSV.

pysubs2 reads ASS. It also reads SRT and WebVTT, but takes notes and cue names for words and word timings for cues.
webvtt-py passes over every block that departs from the standard. So those are read here.
"""

import contextlib
import csv
import io
import itertools
import json
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import pysubs2
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fpkd.core.errors import FpkdError
from fpkd.pipeline.corpora.subtitles.captions import Caption, printable
from fpkd.pipeline.corpora.tables import Faults, cell_of, parse_seconds

TAGS = r"(?:\s*\{[^{}]*\})*"
STAMP = r"\d+[:.,][\d:.,]*\d"
ARROW = re.compile(
    rf"{TAGS}\s*\[?(?P<start>{STAMP}){TAGS}\s*(?:[-\u2013\u2014]+ ?>|\u2192)\s*(?P<end>{STAMP})\]?"
    r"(?:\s*\{[^{}]*\}|\s+[A-Za-z]\w*:\S+)*(?P<words>\s.*|)"
)
SBV = re.compile(r"\s*(?P<start>\d+:\d+:\d+\.\d+)\s*,\s*(?P<end>\d+:\d+:\d+\.\d+)(?P<words>\s*)")
BROKEN_TIMING = re.compile(r"\s*-?\d+:\d\S*\s*-->|\s*-?\d+:\d\d:\d\d[.,]\d|.*-->\s*\d+:\d\d[:.]\d\d")
UNPADDED = re.compile(r"(?:(?:0|[1-9]\d?):){2}(?:0|[1-9]\d?)\.(?:0|[1-9]\d{0,2})")
CUE_NUMBER = re.compile(r"\d+|[\da-f]{8}-[\da-f-]+(?:/[\d-]+)?")  # Teams gives each cue a UUID
NOT_A_CUE = re.compile(r"NOTE(?:\s|$)|(?:STYLE|REGION)$|WEBVTT")
WHISPER_COLUMNS = {"start", "end", "text"}
WHISPER_HEADER = re.compile(r'(?:[ "]*(?:start|end|text|speaker)[ "]*(?:[\t;,]+|$)){3,4}', re.IGNORECASE)
TITLE_LINES = 20
SHORTEST_MILLISECONDS = 100  # a typical turn is longer than that, and shorter than as many seconds
BACKWARDS = "this subtitle ends before it starts"

Seconds = Annotated[float, Field(ge=0, lt=1e9)]


class Segment(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    start: Seconds
    end: Seconds
    text: str
    speaker: str | None = None


def timing(row: str) -> re.Match[str] | None:
    """None for words such as "10:30 -> 11:00 is lunch"."""
    match = ARROW.fullmatch(row) or SBV.fullmatch(row)
    return None if match and match["words"].strip() and not re.search(r":\d+[.,]", match["start"]) else match


def read_cues(path: Path, text: str) -> list[Caption]:
    """SRT, WebVTT or SBV."""
    rows, faults = text.split("\n"), Faults(path)
    step = 1 if any(rows[1::2]) else 2  # an editor makes two line ends of CR CR LF
    rows = rows[::step]
    is_vtt = text.lstrip().startswith("WEBVTT")
    spans = {n: match for n, row in enumerate(rows) if (match := timing(row)) or BROKEN_TIMING.match(row)}
    is_teams = _counts_milliseconds([match[edge] for match in spans.values() if match for edge in ("start", "end")])
    is_numbered = any(CUE_NUMBER.fullmatch(row.strip()) for row in rows[: min(spans, default=0)])
    captions = []
    for place, following in itertools.pairwise([*spans, len(rows)]):
        line, match = step * place + 1, spans[place]
        start, end = (_seconds(match[edge], is_teams) if match else None for edge in ("start", "end"))
        if not match or start is None or end is None:
            faults.add(line, "{!r} is not a span such as 00:01:23,500 --> 00:01:25,000", rows[place].strip())
        elif end < start:
            faults.add(line, BACKWARDS)
        else:
            body = [row.strip() for row in rows[place + 1 : following]]
            if following < len(rows):
                body = _without_next_name(body, is_vtt, is_numbered)
            captions.append(Caption.of(start, end, "\n".join([match["words"], *_without_notes(body)]).strip()))
    faults.raise_any()
    # Teams' text for Word has each speaker's name on a row of its own.
    named = [(caption, *caption.source.partition("\n")[::2]) for caption in captions]
    if is_teams and not is_vtt and all(words and "<" not in name and name[-1] not in "!?," for _, name, words in named):
        return [Caption.of(caption.start, caption.end, words, name) for caption, name, words in named]
    return captions


def _counts_milliseconds(stamps: Sequence[str]) -> bool:
    """Teams pads no field with zeros, so its 0:0:4.90 is 4.090 s."""
    is_short = any(re.search(r":\d[:.]", stamp) for stamp in stamps)
    is_ragged = len({len(stamp.partition(".")[2]) for stamp in stamps}) > 1
    return all(map(UNPADDED.fullmatch, stamps)) and (is_short or is_ragged)


def _seconds(stamp: str, is_teams: bool) -> float | None:
    whole, _, fraction = stamp.partition(".")
    return parse_seconds(f"{whole}.{fraction:0>3}" if is_teams else stamp)


def _without_next_name(body: list[str], is_vtt: bool, is_numbered: bool) -> list[str]:
    """The next cue's number or name stands above its times."""
    filled = [place for place, row in enumerate(body) if row]
    if not filled:
        return body
    last = filled[-1]
    is_apart, is_above = last > 0 and not body[last - 1], last == len(body) - 1
    if CUE_NUMBER.fullmatch(body[last]):
        is_name = (is_above and (is_apart or is_numbered)) or (is_apart and is_numbered and len(filled) > 1)
    else:
        is_name = is_vtt and is_apart and is_above
    return body[:last] if is_name else body


def _without_notes(body: list[str]) -> list[str]:
    """Other rows after an empty one break the standard, but are words all the same."""
    blocks = [list(block) for _, block in itertools.groupby(body, bool)]
    return [row for n, block in enumerate(blocks) if not (n and NOT_A_CUE.match(block[0])) for row in block if row]


def read_ass(path: Path, text: str) -> list[Caption]:
    try:
        events = pysubs2.SSAFile.from_string(text, "ass")
        spoken = [event for event in events if not (event.is_comment or event.is_drawing)]
    except (pysubs2.Pysubs2Error, ValueError, LookupError, TypeError) as error:
        raise FpkdError(f"Can't read {path} as ASS subtitles: {error}") from error
    return [
        Caption.of(e.start / 1000, max(e.start, e.end) / 1000, e.plaintext, e.name)._replace(source=e.text)
        for e in spoken
    ]


def json_segments(text: str) -> list[Any] | None:
    """None unless this is Whisper's result, or its segments alone. A manifest's rows name media or labels."""
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return None
    segments = found.get("segments") if isinstance(found, dict) else found
    if not isinstance(segments, list) or not all(isinstance(segment, dict) for segment in segments):
        return None
    keys = {key for record in (segments if found is segments else [found, *segments]) for key in record}
    is_whispers = keys >= WHISPER_COLUMNS or (not segments and keys >= {"segments", "language"})
    return segments if is_whispers and not keys & {"audio", "video", "label", "dialogue"} else None


def read_json(path: Path, text: str) -> list[Caption]:
    faults, captions = Faults(path, unit="segment"), []
    for number, record in enumerate(json_segments(text) or [], 1):
        try:
            words = {
                key: printable(cell_of(value)) for key, value in record.items() if key in ("text", "speaker") and value
            }
            segment = Segment.model_validate(record | words)
        except ValidationError as error:
            faults.add(number, "its {} is absent or not valid", error.errors()[0]["loc"][0])
            continue
        if segment.end < segment.start:
            faults.add(number, BACKWARDS)
        captions.append(Caption.of(segment.start, segment.end, segment.text, segment.speaker or ""))
    faults.raise_any()
    return captions


def tsv_rows(text: str) -> dict[int, dict[str, str]] | None:
    """By line. None unless the columns are Whisper's, with times in milliseconds, as a manifest's are in seconds."""
    lines = text.split("\n", TITLE_LINES)
    place = next((n for n, line in enumerate(lines[:TITLE_LINES]) if WHISPER_HEADER.fullmatch(line.strip())), None)
    if place is None:
        return None
    separator = max("\t;,", key=lines[place].count)
    names = [name.strip(' "') for name in lines[place].strip().lower().split(separator) if name]
    body = "\n".join(lines[place + 1 :])
    rows = {
        place + 1 + line: dict(zip(names, map(str.strip, cells), strict=False))
        for line, cells in _cells(body, separator)
        if any(map(str.strip, cells)) and cells != names
    }
    lengths = [span[1] - span[0] for row in rows.values() if (span := _milliseconds(row))]
    is_whispers = set(names) >= WHISPER_COLUMNS and 2 * len(lengths) > len(rows)
    return rows if is_whispers and statistics.median(lengths) >= SHORTEST_MILLISECONDS else None


def _cells(body: str, separator: str) -> list[tuple[int, list[str]]]:
    """Whisper quotes nothing, so its rows may begin a quotation and leave it open. A spreadsheet's are proper CSV."""
    with contextlib.suppress(csv.Error):
        reader = csv.reader(io.StringIO(body), delimiter=separator, strict=True, skipinitialspace=True)
        rows = [(reader.line_num, cells) for cells in reader]
        if not any(re.search(r"\n\d+\t\d+\t", cell) for _, cells in rows for cell in cells):
            return rows
    return list(enumerate((row.split(separator) for row in body.split("\n")), 1))


def _milliseconds(row: dict[str, str]) -> tuple[int, int] | None:
    start, end = (re.fullmatch(r"(\d{1,12})(?:[.,]0+)?", row.get(edge, "")) for edge in ("start", "end"))
    return (int(start[1]), int(end[1])) if start and end else None


def read_tsv(path: Path, text: str) -> list[Caption]:
    faults, captions = Faults(path), []
    for line, row in (tsv_rows(text) or {}).items():
        if not (span := _milliseconds(row)):
            faults.add(line, "its start and end are not whole milliseconds")
        elif span[1] < span[0]:
            faults.add(line, BACKWARDS)
        else:
            captions.append(Caption.of(span[0] / 1000, span[1] / 1000, row.get("text", ""), row.get("speaker", "")))
    faults.raise_any()
    return captions
