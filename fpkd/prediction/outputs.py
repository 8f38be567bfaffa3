"""A prediction, and writing it in the format that a file's ending names."""

import dataclasses
import html
import json
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fpkd.core.errors import FpkdError
from fpkd.core.files import published
from fpkd.core.modalities import Modality
from fpkd.core.turns import LANGUAGE_COLUMN, Turn
from fpkd.heads.predictions import FIRST_COLUMNS, PredictedTurn, write_table
from fpkd.heads.tasks import TASKS
from fpkd.pipeline.corpora.formats.annotations import is_annotation, read_document
from fpkd.pipeline.corpora.subtitles import OWN_HEADER
from fpkd.prediction.annotating import write_eaf, write_textgrid

TIMELINES = {".vtt": "WebVTT", ".eaf": "An ELAN file", ".textgrid": "A TextGrid"}  # the formats for one recording


@dataclass(frozen=True)
class Prediction:
    run: Path
    classes: list[str]
    modalities: list[Modality]  # the run's
    turns: list[PredictedTurn]
    failed: dict[str, str] = field(default_factory=dict)  # a folder's files that gave no turns, and why
    notices: list[str] = field(default_factory=list)
    out: Path | None = None
    seconds: float = 0.0
    task: str = "classes"  # with tags or scores, `classes` has their names
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # of scores, in the run's data


class OutputFormat(NamedTuple):
    require: Callable[[Path, Iterable[Path | None], bool], None]  # given the inputs, and whether faces are shown
    write: Callable[[Prediction, Path], None]
    explains: bool = False


def _require_replaceable(out: Path, inputs: Iterable[Path | None], faces: bool) -> None:
    """Earlier predictions may be replaced, and nothing else."""
    if out.exists() and (any(path and path.exists() and out.samefile(path) for path in inputs) or not is_ours(out)):
        raise FpkdError(
            f"{out} exists, and is an input or holds something else than predictions. Choose another --out."
        )


def is_ours(path: Path) -> bool:
    """Also after a spreadsheet, ELAN or Praat has saved it again in its own way."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(100_000)
    if head and is_annotation(path):
        try:
            return read_document(path).is_ours
        except FpkdError:
            return False
    text = head.decode("utf-16" if head.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig", errors="replace")
    line = re.sub(r"^sep=.\s+", "", text).partition("\n")[0]
    is_json = line.startswith('{"id": ') and f'"{LANGUAGE_COLUMN}": ' in line and '"probabilities": ' in line
    header = re.sub(r"[;\t|]", ",", line).replace('"', "")
    is_table = (
        re.match(",".join(FIRST_COLUMNS) + ",(emotion,confidence,p_|predicted_.*,modalities,)", header) is not None
    )
    return not head or is_json or is_table or line.startswith(OWN_HEADER)


def require_one_timeline(turns: Sequence[Turn], ending: str) -> None:
    """Turns that have times and no file are on one if they are one dialogue, or name none."""
    files = {clip.path if (clip := t.video or t.audio) else "" if "end" in t.extra else None for t in turns}
    dialogues = {turn.dialogue for turn in turns if turn.dialogue != turn.id}
    if ending in TIMELINES and (len(files) > 1 or None in files or (files == {""} and len(dialogues) > 1)):
        raise FpkdError(
            f"{TIMELINES[ending]} is for the turns of one recording, with their times. "
            "Give --out a .csv, .jsonl or .html file."
        )


def _write_lines(lines: Iterable[str], out: Path) -> None:
    with published(out) as temporary:
        temporary.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def json_line(turn: PredictedTurn) -> str:
    fields = [field.name for field in dataclasses.fields(turn) if field.name != "explanation"]
    return json.dumps({name: getattr(turn, name) for name in fields}, ensure_ascii=False)


def _write_csv(prediction: Prediction, out: Path) -> None:
    with published(out) as temporary:
        columns = TASKS[prediction.task](prediction.classes).columns()
        write_table(temporary, prediction.turns, columns, after=(LANGUAGE_COLUMN, "file"))


def _vtt_lines(prediction: Prediction) -> Iterable[str]:
    from fpkd.pipeline.media.container import duration

    yield OWN_HEADER
    if any(turn.transcribed_from for turn in prediction.turns):
        yield "\nNOTE Whisper transcribed the words."
    for turn in sorted(prediction.turns, key=lambda turn: turn.start or 0):
        start = turn.start or 0
        end = turn.end or duration(turn.file or "") or start
        voice = f"<v {_escaped(turn.speaker)}>" if turn.speaker else ""
        confidence = f" {turn.confidence:.0%}" if turn.emotion else ""
        emotion = f"[{turn.summary}{confidence}; {'+'.join(turn.modalities)}]" if turn.summary else "[no label]"
        yield f"\n{_stamp(start)} --> {_stamp(end)}\n{voice}{_escaped(f'{emotion} {turn.text}')}"


def _escaped(text: str) -> str:
    return html.escape(" ".join(text.split()), quote=False)


def _stamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


FORMATS = {
    ".csv": OutputFormat(_require_replaceable, _write_csv),
    ".jsonl": OutputFormat(_require_replaceable, lambda found, out: _write_lines(map(json_line, found.turns), out)),
    ".vtt": OutputFormat(_require_replaceable, lambda found, out: _write_lines(_vtt_lines(found), out)),
    ".eaf": OutputFormat(_require_replaceable, lambda found, out: write_eaf(found.turns, out)),
    ".textgrid": OutputFormat(_require_replaceable, lambda found, out: write_textgrid(found.turns, out)),
}
