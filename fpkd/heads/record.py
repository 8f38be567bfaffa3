"""What a run knows of itself: the content of its `run.json`."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, Field

from fpkd.cache.index import Source
from fpkd.core.copies import Content
from fpkd.core.modalities import Modality, Origin
from fpkd.heads.settings import FitSettings
from fpkd.heads.tasks import TASKS
from fpkd.heads.tasks.task import Calibration, Task

# In format 1, the default head had inputs for text, audio and video, whichever of them the run had.
# Formats 1 and 2 have classes alone, one dataset, and dev's weighted F1 in the learning curves.
RUN_FORMAT = 3
RUN_LIBRARIES = ("fpkd", "torch", "numpy", "h5py", "safetensors")


@dataclass(frozen=True)
class Epoch:
    classification_loss: float
    feature_loss: float
    dev_loss: float | None = None
    dev_score: Annotated[float | None, Field(validation_alias=AliasChoices("dev_score", "dev_weighted_f1"))] = None


@dataclass
class HeadRecord:
    fold: int  # from 1
    seed: int
    weights: str  # a file in the run
    classes: list[str]  # those that its training turns had, in the order of its outputs
    bases: str | None = None  # a file in the run, where the head sees projected features
    temperature: float = 1.0
    calibration: Calibration = field(default_factory=dict)
    tuned: dict[str, Any] = field(default_factory=dict)  # the small values that its `after_training` set
    causal: bool = True
    batch_size: int = 0
    kept_epoch: int = 0  # from 1
    epochs: list[Epoch] = field(default_factory=list)


@dataclass(frozen=True)
class FeatureRecord(Origin):
    keys: str  # a hash of every turn's


@dataclass(frozen=True)
class FoldRecord:
    """Turns' ids."""

    train: list[str]
    dev: list[str]
    test: list[str]


class Record(BaseModel):
    format: int = RUN_FORMAT
    versions: dict[str, str]
    threads: int
    settings: FitSettings
    device: str
    classes: list[str]  # or the tags, or the scores' names
    ranges: dict[str, tuple[float, float]] = Field(default_factory=dict)  # of scores
    has_context: bool = True  # whether any training turn had another in its dialogue
    causal: bool = True  # whether every head passed the check
    heads: list[HeadRecord] = Field(default_factory=list)
    dataset: str
    datasets: list[str] = Field(default_factory=list)  # where several were joined
    encoders: str
    source: Source
    features: dict[Modality, FeatureRecord]
    folds: list[FoldRecord]
    contents: dict[str, Content] = Field(default_factory=dict)  # of the folds' turns, by id
    seen: list[str] = Field(
        default_factory=list, exclude=True
    )  # all that format 1 has: keys of any fold's train and dev

    @property
    def task(self) -> Task:
        settings = self.settings
        return TASKS[settings.task](self.classes, settings.select, settings.micro_without, self.ranges)

    def learned(self, fold: FoldRecord) -> list[Content]:
        """What that fold's heads trained or were tuned on."""
        return (
            [self.contents[turn] for turn in (*fold.train, *fold.dev)]
            if self.contents
            else list(map(Content, self.seen))
        )
