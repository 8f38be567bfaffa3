"""Which encoders to run, and how: the presets, and encoders files that change them or add modalities."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field

from fpkd.core.errors import FpkdError, choices, require_choice
from fpkd.core.modalities import Modality, in_order, new_name
from fpkd.core.settings import Settings, read_toml
from fpkd.core.turns import INPUTS, Input


class ModelSettings(Settings):
    input: ClassVar[Input]

    model: str  # a name on the Hugging Face hub, a folder, or the `package.module:Class` of a user's own encoder
    revision: str | None = None


class TextSettings(ModelSettings):
    input = "text"

    prompt: Literal["short", "paper"] = "short"
    context: int = Field(2, ge=0)  # earlier turns in the prompt
    pooling: Literal["both", "mask"] = "both"  # "both" joins the mask's vector to the mean of the turn's tokens
    layers: list[int] | None = Field(None, min_length=1)  # 0 is the embedding, -1 the last; by default four high ones


class AudioSettings(ModelSettings):
    input = "audio"

    layers: list[int] | None = Field(default=None, min_length=1)  # by default all


class VideoSettings(ModelSettings):
    input = "video"

    frames: int = Field(8, ge=1, le=64)
    grid: int = Field(4, ge=1, le=16)  # the face is cut into grid x grid regions


SETTINGS: dict[str, type[ModelSettings]] = {kind.input: kind for kind in (TextSettings, AudioSettings, VideoSettings)}

Encoders = dict[Modality, ModelSettings]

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
    """The name and the settings of a preset or of an encoders file."""
    path, tables = Path(choice).expanduser(), dict[str, Any](preset=choice)
    if choice not in PRESETS:
        if path.suffix.lower() != ".toml":
            raise FpkdError(f"Unknown encoders {str(choice)!r}. Choose from: {', '.join(PRESETS)}, or a .toml file.")
        tables = read_toml(path)
    require_choice(f"preset in {path}:", preset := str(tables.pop("preset", "default")), PRESETS)

    merged = {name: dict(table) for name, table in PRESETS[preset].items()}
    for name, table in tables.items():
        if not isinstance(table, dict) or not (name in merged or "input" in table):
            raise FpkdError(
                f"Bad settings in {path}: unknown setting {name!r}. {choices(name, PRESETS[preset])}\n"
                f"To add a modality, give its table a model, and an input: {' or '.join(INPUTS)}."
            )
        if "model" in table and (folder := path.parent / Path(str(table["model"])).expanduser()).is_dir():
            table["model"] = str(folder.resolve())
        merged.setdefault(new_name(name), {}).update(table)

    encoders = {}
    for name in in_order(merged):
        kind = str(merged[name].pop("input", name))
        require_choice(f"input of {name} in {path}:", kind, [name] if name in INPUTS else INPUTS)
        encoders[name] = SETTINGS[kind].checked(merged[name], str(path), name)
    return path.stem, encoders


def by_decoding(encoders: Mapping[Modality, ModelSettings]) -> list[list[Modality]]:
    """The modalities that can share one decoding of their input. Prompts need none, so each text modality is alone."""
    groups = defaultdict(list)
    for modality, settings in encoders.items():
        frames = settings.frames if isinstance(settings, VideoSettings) else None
        groups[settings.input, frames, modality if settings.input == "text" else None].append(modality)
    return list(groups.values())
