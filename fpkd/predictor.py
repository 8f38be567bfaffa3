"""`fpkd predict` and `fpkd.Predictor`: prediction, joined to the page that shows it."""

from collections.abc import Iterable
from pathlib import Path

from fpkd.pipeline.corpora.columns import ColumnMap
from fpkd.pipeline.imported import GivenByName
from fpkd.prediction.outputs import FORMATS, OutputFormat, Prediction
from fpkd.prediction.predictor import BasePredictor, Source
from fpkd.prediction.recordings import Channels
from fpkd.reports.page import require_page_path
from fpkd.reports.predictions import write_page


def _require_page(out: Path, inputs: Iterable[Path | None], faces: bool) -> None:
    require_page_path(out, faces=faces)


class Predictor(BasePredictor):
    """A run, loaded once, that labels any number of recordings and dialogues."""

    formats = FORMATS | {".html": OutputFormat(_require_page, write_page, explains=True)}


def predict(
    run: str | Path,
    source: Source,
    *,
    subtitles: str | Path | None = None,
    out: str | Path | None = None,
    text: str | None = None,
    one_turn: bool = False,
    channels: Channels = "auto",
    transcribe: bool | None = None,
    transcriber: str | Path | None = None,
    language: str | None = None,
    modalities: str | Iterable[str] | None = None,
    features: GivenByName | None = None,
    columns: ColumnMap | None = None,
    root: str | Path | None = None,
    allow_missing: bool = False,
    fold: int | None = None,
    seed: int | None = None,
    encoders: str | Path | None = None,
    device: str = "auto",
    explain: bool = False,
    quiet: bool = False,
) -> Prediction:
    """For more than one input, make a `Predictor`, which loads the models once."""
    with Predictor(
        run, fold=fold, seed=seed, encoders=encoders, transcriber=transcriber, language=language, device=device
    ) as predictor:
        return predictor.predict(
            source,
            subtitles=subtitles,
            out=out,
            text=text,
            one_turn=one_turn,
            channels=channels,
            transcribe=transcribe,
            modalities=modalities,
            features=features,
            columns=columns,
            root=root,
            allow_missing=allow_missing,
            explain=explain,
            quiet=quiet,
        )
