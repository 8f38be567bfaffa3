"""Every setting of `fit`, declared once for the command line, TOML files and Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import tomli_w
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fpkd.core.errors import FpkdError
from fpkd.core.files import published
from fpkd.core.modalities import Modality, parse_modalities
from fpkd.core.settings import Settings, read_toml
from fpkd.heads.data.labels import parse_label_map

Share = Annotated[float, Field(ge=0, lt=1)]


def _modalities(names: Any) -> Any:
    return parse_modalities(names) if isinstance(names, str | list | tuple) else names


class FitSettings(Settings):
    head: str = "fpkd"
    modalities: Annotated[tuple[Modality, ...] | None, BeforeValidator(_modalities)] = None  # by default, all cached

    teacher: Annotated[Modality, AfterValidator(str.lower)] = "text"  # the other modalities are its students

    seeds: int = Field(3, ge=1)
    first_seed: int = Field(0, ge=0, le=2**32)
    folds: int | None = Field(None, ge=2)
    group_by: str | None = None
    retrain: bool = True  # on train and dev together, where dev was carved from train
    label_map: Annotated[dict[str, str], BeforeValidator(parse_label_map)] = Field(default_factory=dict)

    width: int = Field(256, ge=1)
    attention_heads: int = Field(4, ge=1)
    context: int = Field(64, ge=0)  # earlier turns that a turn attends to
    later_turns: bool = False  # and as many later ones
    fpa: bool = True
    input_dropout: Share = 0.6
    dropout: Share = 0.4
    modality_dropout: Share = 0.3  # the default head only

    alpha: float = Field(1.0, gt=0)  # eq. 9
    beta: float = Field(3.0, ge=0)
    label_smoothing: Share = 0.05

    learning_rate: float = Field(5e-4, gt=0)
    weight_decay: float = Field(0.1, ge=0)
    warmup: Share = 0.1
    batch_size: int | None = Field(None, ge=1)  # by default, from the number of training turns
    epochs: int | None = Field(None, ge=1)  # likewise

    # For the features. It changes no result and belongs to the machine, so no run records it.
    memory_gb: float | None = Field(None, ge=0, exclude=True)

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.attention_heads:
            raise ValueError(f"width ({self.width}) must be a multiple of attention_heads ({self.attention_heads})")
        return self


def gather_settings(config: str | Path | None, overrides: Mapping[str, Any]) -> FitSettings:
    """Overrides win over the file, unless they are None."""
    values = read_toml(Path(config).expanduser()) if config else {}
    values |= {name: value for name, value in overrides.items() if value is not None}
    return FitSettings.checked(values, f"{config} or the options" if config else "the options")


def write_settings(path: Path, settings: FitSettings) -> None:
    with published(path) as temporary:
        temporary.write_bytes(tomli_w.dumps(settings.model_dump(exclude_none=True)).encode())


def parse_assignments(assignments: list[str], options: Mapping[str, Any]) -> dict[str, Any]:
    """From the command line's `NAME=VALUE`, joined to its other `options`. `FitSettings` converts the text."""
    values: dict[str, str] = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise FpkdError(f"--set takes NAME=VALUE, such as beta=0, not {assignment!r}.")
        if (name := name.strip().replace("-", "_")) in (*values, *options):
            raise FpkdError(f"The setting {name} is given twice, and takes one value.")
        values[name] = value.strip()
    # Checked here, so that a name such as `cache` is not taken for one of `fit`'s own arguments.
    FitSettings.checked(
        {name: value for name, value in values.items() if name not in FitSettings.model_fields}, "--set"
    )
    return {**values, **options}
