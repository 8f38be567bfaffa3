"""Which encoders to run, and how: the presets, and encoders files that change them or add modalities."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from fpkd.core.errors import FpkdError, choices, require_choice
from fpkd.core.modalities import Modality, in_order, new_name
from fpkd.core.settings import Settings, read_toml
from fpkd.core.turns import INPUTS, Input
from fpkd.pipeline.encoders.templates import NAMED_PROMPTS, parse_template

Family = Literal["masked", "causal", "encoder-decoder", "sentence"]
Pooling = Literal["both", "mask", "last", "mean", "max", "cls", "weighted"]


class ModelSettings(Settings):
    input: ClassVar[Input]

    model: str  # a name on the Hugging Face hub, a folder, or the `package.module:Class` of a user's own encoder
    revision: str | None = None

    def inheriting(self, values: Mapping[str, Any]) -> Self:
        """With these in place of its defaults. They still count as not set."""
        return self.model_construct(self.model_fields_set, **{**values, **self.model_dump(exclude_unset=True)})


class TextSettings(ModelSettings):
    """The defaults are a masked model's. In another family, `Checkpoint.suited` replaces those that were not set."""

    input = "text"

    prompt: str = "short"  # one of NAMED_PROMPTS, or a template
    context: int = Field(2, ge=0)  # earlier turns in the prompt
    pooling: Pooling | list[Pooling] = "both"  # "both" joins the mask's or last vector to the turn's mean
    layers: list[int] | None = Field(None, min_length=1)  # 0 is the embedding, -1 the last; by default four high ones
    names: Literal["own", "neutral"] | None = None  # what the prompt calls the speakers
    chat: bool | None = None  # whether the prompt is a user's message in the model's chat template
    family: Family | None = None

    @field_validator("prompt")
    @classmethod
    def _check_prompt(cls, prompt: str) -> str:
        if prompt not in NAMED_PROMPTS:
            parse_template(prompt)
        return prompt

    @field_validator("pooling", mode="before")
    @classmethod
    def _check_pooling(cls, pooling: Any) -> Any:
        for name in pooling if pooling and isinstance(pooling, list) else [pooling]:
            if name not in get_args(Pooling):
                raise ValueError(f"unknown pooling {name!r}. {choices(str(name), get_args(Pooling))}")
        return pooling

    @model_validator(mode="after")
    def _check_family(self) -> Self:
        if self.names_its_prompt and (self.chat or self.family not in (None, "masked")):
            raise ValueError(f"the prompt {self.prompt!r} is for masked models. Leave it out, or write a template.")
        return self

    @property
    def is_template(self) -> bool:
        return self.prompt not in NAMED_PROMPTS

    @property
    def names_its_prompt(self) -> bool:
        return "prompt" in self.model_fields_set and not self.is_template

    @property
    def is_open(self) -> bool:
        """Whether the model's files have a say. They have none in the settings that a run or an index recorded."""
        return not (self.names_its_prompt or self.model_fields_set >= set(type(self).model_fields))

    @property
    def named_poolings(self) -> list[Pooling]:
        return self.pooling if isinstance(self.pooling, list) else [self.pooling]

    @property
    def poolings(self) -> list[Pooling]:
        """The vectors that are joined."""
        both: list[Pooling] = ["mask" if self.family in (None, "masked") else "last", "mean"]
        return [part for name in self.named_poolings for part in (both if name == "both" else [name])]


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
        own: dict[str, Any] = next((table for key, table in tables.items() if new_name(key) == name), {})
        # The preset's prompt, pooling and layers are for its own model, and yield to those of another family.
        values = {key: value for key, value in merged[name].items() if key in own or "model" not in own}
        encoders[name] = SETTINGS[kind].checked(values, str(path), name).inheriting(merged[name])
    return path.stem, encoders


def by_decoding(encoders: Mapping[Modality, ModelSettings]) -> list[list[Modality]]:
    """The modalities that can share one decoding of their input. Prompts need none, so each text modality is alone."""
    groups = defaultdict(list)
    for modality, settings in encoders.items():
        frames = settings.frames if isinstance(settings, VideoSettings) else None
        groups[settings.input, frames, modality if settings.input == "text" else None].append(modality)
    return list(groups.values())
