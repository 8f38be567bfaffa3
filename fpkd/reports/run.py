"""`fpkd report`: a run's scores, curves and mistakes as one page, from its folder alone."""

from pathlib import Path

from fpkd.core.log import speakers_line
from fpkd.heads.run import Run, StoredPredictions
from fpkd.heads.scoring.metrics import BINS
from fpkd.reports.analysis import Analysis, read_turns
from fpkd.reports.curves import learning_curves
from fpkd.reports.page import capital, emotion_colours, render, require_page_path


def report(run: str | Path, *, out: str | Path | None = None) -> dict[str, str]:
    """Describes the test split, or dev in a run that has none. `out` is `report.html` in the run if unset."""
    opened = Run.load(run)
    folder, record = opened.folder, opened.record
    path = Path(out).expanduser() if out else folder / "report.html"
    require_page_path(path)
    metrics = opened.metrics()
    split = "test" if metrics["test"] else "dev"
    stored = StoredPredictions.load(folder)
    analysis = Analysis(read_turns(folder, stored), stored, split)
    task, titles = record.task, {"micro_f1": "micro F1"} | analysis.scores.titles
    turns = analysis.turns
    is_described = all(turn.modalities is not None for turn in turns)
    render(
        f"{task.KIND}.html",
        path,
        name=folder.resolve().name,
        record=record,
        settings=record.settings.flat(),
        metrics=metrics,
        split=split,
        overlap=speakers_line(metrics["speakers"], metrics["shared_speakers"], metrics.get("nameless", 0)),
        task=task,
        title=titles[task.metric],
        analysis=analysis,
        scores=analysis.scores,
        dialogues=analysis.dialogues,
        colours=emotion_colours(record.classes),
        intervals=analysis.intervals(),
        curves=learning_curves(record.heads, capital(titles[task.metric])),
        bins=BINS,
        is_described=is_described,
        combinations=analysis.by([(turn.modalities or "").replace("+", " + ") for turn in turns]),
        speakers=analysis.by([turn.speaker for turn in turns]),
        mistakes=analysis.mistakes(),
    )
    return {"file": str(path)}
