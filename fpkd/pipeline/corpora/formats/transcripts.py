"""Subtitles and Whisper's JSON as a manifest's rows."""

import json
import re
from pathlib import Path

from fpkd.core.errors import FpkdError
from fpkd.pipeline.corpora import subtitles
from fpkd.pipeline.corpora.formats.annotations import Dialogue
from fpkd.pipeline.corpora.formats.tiers import Annotation
from fpkd.pipeline.corpora.subtitles.captions import Caption, printable
from fpkd.pipeline.corpora.tables import Faults, Row, parse_seconds, read_text, row_of

SUFFIXES = (*subtitles.SUFFIXES, ".json")
WHISPERS_KEYS = "id seek start end tokens temperature avg_logprob compression_ratio no_speech_prob words chars"


def is_transcript(path: Path) -> bool:
    """Other endings that transcripts have are left to manifests."""
    if path.suffix.lower() != ".json":
        return path.suffix.lower() in SUFFIXES
    return bool(_segments(path)) or subtitles.is_transcript(path)


def read_transcript(path: Path) -> Dialogue:
    """Keys that somebody has added to Whisper's segments, such as an emotion, are columns."""
    segments = _segments(path) if path.suffix.lower() == ".json" else []
    if segments and not any(row.keys() - {*WHISPERS_KEYS.split(), "text", "speaker"} for row in segments):
        segments = []
    if not segments:
        cues = subtitles.read_subtitles(path)
        turns = [(Annotation(c.start, c.end, c.text), {"speaker": c.speaker, "text": c.text}) for c in cues]
        return Dialogue(path, [(f"the turn at {turn.start:g} s", turn, row) for turn, row in turns])
    dialogue, faults = Dialogue(path, []), Faults(path, unit="segment")
    for number, row in enumerate(segments, 1):
        start, end = parse_seconds(row.get("start", "")), parse_seconds(row.get("end", ""))
        if start is None or end is None:
            faults.add(number, "its {} is absent or not valid", "start" if start is None else "end")
        else:
            own = {key: cell for key, cell in row.items() if key not in WHISPERS_KEYS.split()}
            own["text"] = Caption.of(start, end, printable(own.get("text", ""))).text
            dialogue.turns.append((f"segment {number}", Annotation(start, end, ""), own))
    faults.raise_any()
    dialogue.turns.sort(key=lambda turn: turn[1].start)
    return dialogue


def _segments(path: Path) -> list[Row]:
    try:
        found = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        if error.msg != "Extra data" and re.search(r'"segments"\s*:\s*\[', error.doc):  # and not JSON Lines
            raise FpkdError(f"Can't read {path} as Whisper's JSON: {error}.") from error
        return []
    except (FpkdError, ValueError, RecursionError):
        return []
    segments = found.get("segments") if isinstance(found, dict) else None
    if not isinstance(segments, list) or not all(isinstance(segment, dict) for segment in segments):
        return []
    bulky = ("tokens", "words", "chars")
    rows = [row_of({key: value for key, value in own.items() if key not in bulky}, {}) for own in segments]
    return rows if any({"start", "end", "text"} <= row.keys() for row in rows) else []
