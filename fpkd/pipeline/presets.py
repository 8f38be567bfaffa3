"""Which encoders to run, and how: the presets, and TOML files that change them."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from fpkd.cache.turn import MODALITIES, Modality
from fpkd.errors import FpkdError, require_choice
from fpkd.settings import Settings, read_toml


class ModelSettings(Settings):
    model: str  # a name on the Hugging Face hub, or a folder
    revision: str | None = None


class TextSettings(ModelSettings):
    prompt: Literal["short", "paper"] = "short"
    context: int = Field(2, ge=0)  # earlier turns in the prompt
    pooling: Literal["both", "mask"] = "both"  # "both" joins the mask's vector to the mean of the turn's tokens
    layers: list[int] | None = Field(None, min_length=1)  # 0 is the embedding, -1 the last; by default four high ones


class AudioSettings(ModelSettings):
    layers: list[int] | None = Field(default=None, min_length=1)  # by default all


class VideoSettings(ModelSettings):
    frames: int = Field(8, ge=1, le=64)
    grid: int = Field(4, ge=1, le=16)  # the face is cut into grid x grid regions


class Encoders(Settings):
    text: TextSettings
    audio: AudioSettings
    video: VideoSettings

    def of(self, modality: Modality) -> ModelSettings:
        settings: ModelSettings = getattr(self, modality)
        return settings

    def replaced(self, modality: Modality, settings: dict[str, Any]) -> "Encoders":
        return Encoders.model_validate(self.model_dump() | {modality: settings})


PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "default": {
        "text": {"model": "FacebookAI/roberta-large"},
        "audio": {"model": "openai/whisper-small"},
        "video": {"model": "facebook/dinov2-small"},
    },
    "small": {
        "text": {"model": "FacebookAI/roberta-base"},
        "audio": {"model": "openai/whisper-base"},
        "video": {"model": "facebook/dinov2-small", "frames": 4},
    },
    "multilingual": {
        "text": {"model": "FacebookAI/xlm-roberta-base"},
        "audio": {"model": "openai/whisper-small"},
        "video": {"model": "facebook/dinov2-small"},
    },
    "paper": {
        "text": {
            "model": "princeton-nlp/sup-simcse-roberta-base",
            "prompt": "paper",
            "context": 4,
            "pooling": "mask",
            "layers": [-1],
        },
        "audio": {"model": "facebook/data2vec-audio-base-960h"},
        "video": {"model": "facebook/timesformer-base-finetuned-k400"},
    },
}
MULTILINGUAL = {PRESETS["multilingual"]["text"]["model"]}
ENGLISH_ONLY = {preset["text"]["model"] for preset in PRESETS.values()} - MULTILINGUAL


def load_encoders(choice: str | Path) -> tuple[str, Encoders]:
    """The name and the settings of a preset or of a TOML file."""
    if choice in PRESETS:
        return str(choice), Encoders.model_validate(PRESETS[str(choice)])
    path = Path(choice).expanduser()
    if path.suffix.lower() != ".toml":
        raise FpkdError(f"Unknown encoders {str(choice)!r}. Choose from: {', '.join(PRESETS)}, or a .toml file.")

    tables = read_toml(path)
    preset = str(tables.pop("preset", "default"))
    require_choice(f"preset in {path}:", preset, PRESETS)
    for modality in MODALITIES:
        table = tables.setdefault(modality, {})
        if isinstance(table, dict):
            if "model" in table and (folder := path.parent / Path(str(table["model"])).expanduser()).is_dir():
                table["model"] = str(folder.resolve())
            tables[modality] = PRESETS[preset][modality] | table
    return path.stem, Encoders.checked(tables, str(path))
