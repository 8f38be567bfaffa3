"""`fpkd predict`: load a run, label one input, and let go."""

from collections.abc import Iterable
from pathlib import Path

from fpkd.prediction.predictor import Predictor, Source
from fpkd.prediction.recordings import Channels
from fpkd.prediction.results import Prediction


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
            root=root,
            allow_missing=allow_missing,
            explain=explain,
            quiet=quiet,
        )
