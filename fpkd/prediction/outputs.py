"""A prediction, and writing it in the format that a file's ending names."""

import dataclasses
import html
import json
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
from fpkd.pipeline.corpora.subtitles import OWN_HEADER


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
    with path.open(encoding="utf-8", errors="replace") as file:
        line = file.readline(100_000)
    is_json = line.startswith('{"id": ') and f'"{LANGUAGE_COLUMN}": ' in line and '"probabilities": ' in line
    return (
        not line
        or is_json
        or line.startswith(
            (OWN_HEADER, *(f"{','.join(FIRST_COLUMNS)},{first}" for first in ("emotion,confidence,p_", "predicted_")))
        )
    )


def require_one_timeline(turns: Sequence[Turn]) -> None:
    files = {clip and clip.path for turn in turns for clip in [turn.video or turn.audio]}
    if len(files) > 1 or None in files:
        raise FpkdError("WebVTT is for the turns of one recording. Give --out a .csv, .jsonl or .html file.")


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
}
