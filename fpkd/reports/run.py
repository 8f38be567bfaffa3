"""`fpkd report`: a run's scores, curves and mistakes as one page, from its folder alone."""

import json
from pathlib import Path

from fpkd.errors import FpkdError
from fpkd.heads.calibration import BINS
from fpkd.heads.runs import open_run
from fpkd.reports.analysis import Analysis
from fpkd.reports.colours import emotion_colours
from fpkd.reports.curves import learning_curves
from fpkd.reports.page import render, require_page_path
from fpkd.reports.run_turns import read_turns


def report(run: str | Path, *, out: str | Path | None = None) -> dict[str, str]:
    """Describes the test split, or dev in a run that has none. `out` is `report.html` in the run if unset."""
    opened = open_run(run)
    folder, record = opened.folder, opened.record
    path = Path(out).expanduser() if out else folder / "report.html"
    require_page_path(path)
    try:
        metrics = json.loads((folder / "metrics.json").read_bytes())
    except (OSError, ValueError) as error:
        raise FpkdError(f"Can't read {folder / 'metrics.json'}: {error}") from error

    split = "test" if metrics["test"] else "dev"
    analysis = Analysis(*read_turns(folder), record["classes"], split)
    turns = analysis.turns
    is_described = all(turn.modalities is not None for turn in turns)
    render(
        "run.html",
        path,
        name=folder.resolve().name,
        record=record,
        metrics=metrics,
        split=split,
        scores=metrics[split],
        dialogues=analysis.dialogues,
        colours=emotion_colours(record["classes"]),
        intervals=analysis.intervals(),
        confusion=analysis.confusion().tolist(),
        curves=learning_curves(record["heads"]),
        calibration=analysis.calibration(),
        bins=BINS,
        is_described=is_described,
        combinations=analysis.by([(turn.modalities or "").replace("+", " + ") for turn in turns]),
        speakers=analysis.by([turn.speaker for turn in turns]),
        mistakes=analysis.mistakes(),
    )
    return {"file": str(path)}
