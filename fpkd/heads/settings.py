"""Every setting of `fit`, declared once for the command line, TOML files and Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import tomli_w
from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, create_model, model_validator

from fpkd.core.errors import FpkdError, choices
from fpkd.core.files import published
from fpkd.core.modalities import Modality, parse_modalities
from fpkd.core.settings import Settings, read_toml
from fpkd.heads.data.labels import parse_label_map, parse_names, parse_pairs
from fpkd.heads.tasks import TASKS
from fpkd.heads.tasks.task import BALANCED

Share = Annotated[float, Field(ge=0, lt=1)]
Names = Annotated[tuple[str, ...], BeforeValidator(parse_names)]
ARGUMENTS = ("dataset", "encoders", "cache", "config", "out", "device", "quiet", "trials")  # of `fit` and `sweep`


def _modalities(names: Any) -> Any:
    return parse_modalities(names) if isinstance(names, str | list | tuple) else names


def _task(name: str) -> str:
    if name not in TASKS:
        raise ValueError(f"unknown task {name!r}. {choices(name, TASKS)}")
    return name


def _metric(name: str) -> str:
    name = name.strip().lower().replace("-", "_").replace(" ", "_")
    return {"ua": "unweighted_accuracy", "uar": "unweighted_accuracy", "wa": "accuracy"}.get(name, name)


def _class_weights(given: Any) -> Any:
    if isinstance(given, str):
        is_balanced = given.strip().lower() == BALANCED
        return BALANCED if is_balanced else dict(parse_pairs(given, f"{BALANCED}, or fear=3,disgust=2"))
    return {str(name).lower(): weight for name, weight in given.items()} if isinstance(given, Mapping) else given


class FitSettings(Settings):
    target: Names | None = None  # columns; by default the label
    task: Annotated[str, AfterValidator(_task)] = "classes"  # unless it is given, a target's values decide
    select: Annotated[str, AfterValidator(_metric)] | None = None  # the metric that dev is judged by
    missing: Names = ()  # cells of the target that stand for no value
    micro_without: Names = ()  # classes that micro F1 leaves out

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
    components: int = Field(384, ge=0)  # principal ones, that the default head sees of a wide feature; 0 for all of it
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
    class_weights: Annotated[str | dict[str, PositiveFloat] | None, BeforeValidator(_class_weights)] = None

    learning_rate: float = Field(5e-4, gt=0)
    weight_decay: float = Field(0.1, ge=0)
    warmup: Share = 0.1
    batch_size: int | None = Field(None, ge=1)  # by default, from the number of training turns
    epochs: int | None = Field(None, ge=1)  # likewise

    # For the features. It changes no result and belongs to the machine, so no run records it.
    memory_gb: float | None = Field(None, ge=0, exclude=True)

    head_settings: dict[str, Any] = Field(default_factory=dict)  # a head's own, which are attributes too

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            own = self.__dict__.get("head_settings", {})
            return own[name] if name in own else super().__getattr__(name)

    def flat(self) -> dict[str, Any]:
        """As a user writes them."""
        return self.model_dump(exclude_none=True, exclude={"head_settings"}) | self.head_settings

    def changed(self, values: Mapping[str, Any]) -> Self:
        own = {name: value for name, value in values.items() if name not in type(self).model_fields}
        common = {name: value for name, value in values.items() if name not in own}
        return self.model_copy(update=common | {"head_settings": self.head_settings | own})

    def with_head_defaults(self) -> Self:
        return self.model_copy(update={"head_settings": own_settings(self.head) | self.head_settings})

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.attention_heads:
            raise ValueError(f"width ({self.width}) must be a multiple of attention_heads ({self.attention_heads})")
        return self


def own_settings(head: str) -> dict[str, Any]:
    """Those that a head declares, with their defaults."""
    from fpkd.heads.models import head_class  # this imports torch

    declared = dict(getattr(head_class(head), "own_settings", {}))
    for name, default in declared.items():
        if name in (*FitSettings.model_fields, *ARGUMENTS, *dir(FitSettings)) or not name.isidentifier():
            raise FpkdError(f"The head {head} can't have a setting named {name!r}. Choose another name.")
        if not isinstance(default, int | float | str):
            raise FpkdError(f"The default of {name} in the head {head} must be a number, a string, True or False.")
    return declared


def gather_settings(config: str | Path | None, overrides: Mapping[str, Any]) -> FitSettings:
    """Overrides win over the file, unless they are None."""
    values = read_toml(Path(config).expanduser()) if config else {}
    values |= {name: value for name, value in overrides.items() if value is not None}
    source = f"{config} or the options" if config else "the options"
    if not (declared := own_settings(values["head"]) if isinstance(values.get("head"), str) else {}):
        return FitSettings.checked(values, source)
    fields: dict[str, Any] = {name: (type(default), default) for name, default in declared.items()}
    whole = create_model("HeadSettings", __base__=FitSettings, **fields).checked(values, source)
    common = FitSettings.checked({name: value for name, value in values.items() if name not in declared}, source)
    return common.changed({name: getattr(whole, name) for name in values if name in declared})


def write_settings(path: Path, settings: FitSettings) -> None:
    with published(path) as temporary:
        temporary.write_bytes(tomli_w.dumps(settings.flat()).encode())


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
    # Or a name such as `cache` would be taken for one of `fit`'s own arguments.
    FitSettings.checked({name: value for name, value in values.items() if name in ARGUMENTS}, "--set")
    return {**values, **options}
