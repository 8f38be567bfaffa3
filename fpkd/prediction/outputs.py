"""Predictions as a file, in the format that its ending names."""

import dataclasses
import html
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from fpkd.cache.files import published
from fpkd.cache.turn import Turn
from fpkd.errors import FpkdError, require_choice
from fpkd.pipeline.transcription import LANGUAGE_COLUMN
from fpkd.prediction.results import PredictedTurn, Prediction
from fpkd.prediction.subtitles import OWN_HEADER
from fpkd.spreadsheet import with_extras, write_csv

COLUMNS = ("id", "dialogue", "speaker", "start", "end", "text", "emotion", "confidence")
LAST_COLUMNS = ("modalities", LANGUAGE_COLUMN, "file")
ENDINGS = (".csv", ".jsonl", ".vtt", ".html")


def require_out(out: Path, inputs: Iterable[Path | None], *, faces: bool) -> None:
    """Earlier predictions may be replaced, and nothing else."""
    require_choice("ending of --out", out.suffix.lower(), ENDINGS)
    if out.suffix.lower() == ".html":
        from fpkd.reports.page import require_page_path

        require_page_path(out, faces=faces)
    elif out.exists() and (any(path and path.exists() and out.samefile(path) for path in inputs) or not is_ours(out)):
        raise FpkdError(
            f"{out} exists, and is an input or holds something else than predictions. Choose another --out."
        )


def is_ours(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        line = file.readline(100_000)
    is_json = line.startswith('{"id": ') and f'"{LANGUAGE_COLUMN}": ' in line and '"probabilities": ' in line
    return not line or is_json or line.startswith((OWN_HEADER, ",".join(COLUMNS) + ",p_"))


def require_one_timeline(turns: Sequence[Turn]) -> None:
    files = {clip and clip.path for turn in turns for clip in [turn.video or turn.audio]}
    if len(files) > 1 or None in files:
        raise FpkdError("WebVTT is for the turns of one recording. Give --out a .csv, .jsonl or .html file.")


def write_prediction(prediction: Prediction, out: Path) -> None:
    if out.suffix.lower() == ".html":
        from fpkd.reports.predictions import write_page

        write_page(prediction, out)
        return
    with published(out) as temporary:
        if out.suffix.lower() == ".csv":
            _write_csv(prediction, temporary)
        else:
            is_vtt = out.suffix.lower() == ".vtt"
            lines = _vtt_lines(prediction) if is_vtt else map(json_line, prediction.turns)
            temporary.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def json_line(turn: PredictedTurn) -> str:
    fields = [field.name for field in dataclasses.fields(turn) if field.name != "explanation"]
    return json.dumps({name: getattr(turn, name) for name in fields}, ensure_ascii=False)


def _write_csv(prediction: Prediction, path: Path) -> None:
    header = [*COLUMNS, *(f"p_{name}" for name in prediction.classes), *LAST_COLUMNS]
    extras = list(dict.fromkeys(column for turn in prediction.turns for column in turn.extra))
    rows = (
        [
            *(getattr(turn, column) for column in COLUMNS),
            *map(turn.probabilities.get, prediction.classes),
            *("+".join(turn.modalities), turn.transcribed_from, turn.file),
            *map(turn.extra.get, extras),
        ]
        for turn in prediction.turns
    )
    write_csv(path, with_extras(header, extras), rows)


def _vtt_lines(prediction: Prediction) -> Iterable[str]:
    from fpkd.pipeline.media.container import duration

    yield OWN_HEADER
    if any(turn.transcribed_from for turn in prediction.turns):
        yield "\nNOTE Whisper transcribed the words."
    for turn in sorted(prediction.turns, key=lambda turn: turn.start or 0):
        start = turn.start or 0
        end = turn.end or duration(turn.file or "") or start
        voice = f"<v {_escaped(turn.speaker)}>" if turn.speaker else ""
        emotion = (
            f"[{turn.emotion} {turn.confidence:.0%}; {'+'.join(turn.modalities)}]" if turn.emotion else "[no label]"
        )
        yield f"\n{_stamp(start)} --> {_stamp(end)}\n{voice}{_escaped(f'{emotion} {turn.text}')}"


def _escaped(text: str) -> str:
    return html.escape(" ".join(text.split()), quote=False)


def _stamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
