"""`fpkd demo`: both stages and a prediction, for real, on data that it generates."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fpkd.core.errors import FpkdError, IncompleteError
from fpkd.core.log import Log
from fpkd.heads.fit import FitResult, fit
from fpkd.heads.run import free_name
from fpkd.pipeline.extract import ExtractResult, extract
from fpkd.pipeline.faces.blazeface import require_face_support
from fpkd.prediction.outputs import Prediction
from fpkd.predictor import predict
from fpkd.reports.run import report


@dataclass(frozen=True)
class DemoResult:
    extract: ExtractResult
    fit: FitResult
    prediction: Prediction
    report: Path  # the run's
    caveat: str = (
        "These scores describe synthetic data: written dialogues, synthesised sound and drawn faces. "
        "They show that fpkd works here, and say nothing of how well it reads people."
    )


def demo(
    folder: str | Path = "fpkd-demo", *, encoders: str | Path = "small", device: str = "auto", quiet: bool = False
) -> DemoResult:
    """Keeps its corpus, cache and runs in `folder`, and reuses the first two when run again."""
    require_face_support("The demo needs faces. The other commands work without them.")
    from fpkd.synthetic.conversation import write_conversation  # these draw with OpenCV
    from fpkd.synthetic.iemocap import write_iemocap

    folder = Path(folder).expanduser()
    corpus, cache = folder / "synthetic-iemocap", folder / "cache"
    if not corpus.exists():
        Log(quiet=quiet).notice(f"Generating a synthetic corpus in {corpus}.")
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            write_iemocap(Path(scratch, "corpus"))
            Path(scratch, "corpus").rename(corpus)
    options: dict[str, Any] = {"cache": cache, "encoders": encoders, "device": device, "quiet": quiet}
    try:
        extracted = extract("iemocap", root=corpus, name="demo", **options)
    except IncompleteError as error:  # its result is no demo's, and its advice is for other data
        raise FpkdError(f"The demo can't read its corpus. Delete {corpus} to generate it again.\n{error}") from error
    out = free_name(folder / "runs", "demo")
    fitted = fit("demo", out=out, **options)
    video, subtitles, page = (folder / f"conversation.{ending}" for ending in ("webm", "srt", "html"))
    if not video.exists():
        write_conversation(video, subtitles)
    prediction = predict(fitted.run, video, subtitles=subtitles, out=page, device=device, quiet=quiet)
    return DemoResult(extracted, fitted, prediction, Path(report(fitted.run)["file"]))
