"""A cache of generated features, shaped like MELD's under the `default` preset, for timing `fit` at any size.

python -m benchmarks.generated FOLDER --turns 140000 --modalities text
"""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
import typer

from fpkd.cache.folder import Cache
from fpkd.cache.index import Column, Index, Source
from fpkd.cache.store import ShardWriter
from fpkd.core.features import Feature
from fpkd.core.files import digest
from fpkd.core.modalities import Modality, parse_modalities
from fpkd.core.turns import INPUTS, Split, Turn, label_numbers

NAME = "generated"
SPLIT_TURNS: dict[Split, int] = {"train": 9989, "dev": 1109, "test": 2610}
MELD_TURNS = sum(SPLIT_TURNS.values())
CLASS_TURNS = {
    "neutral": 6436,
    "joy": 2308,
    "surprise": 1636,
    "anger": 1607,
    "sadness": 1002,
    "disgust": 361,
    "fear": 358,
}
MEAN_LENGTH, SD_LENGTH, MAX_LENGTH = 9.6, 5.8, 33  # of MELD's dialogues, in turns
SPEAKERS = 6

SHAPES: dict[Modality, tuple[int, ...]] = {"text": (4, 2048), "audio": (13, 768), "video": (8, 16, 384)}
FACTORS = 256  # a feature is a mixture of so many hidden causes, of which the first few tell the class
CLARITY: dict[Modality, float] = {"text": 1.6, "audio": 0.7, "video": 0.5}  # a class's lead, in standard deviations
FACE_IN_VIEW = 0.9  # of the frames
CHUNK_TURNS = 256


def write_generated(folder: Path, turns: int = MELD_TURNS, modalities: str | Iterable[str] = INPUTS) -> Path:
    """The same arguments give the same features."""
    cache, table = Cache(folder), list(_turns(turns))
    cache.create()
    labels = torch.from_numpy(label_numbers(table, list(CLASS_TURNS)))
    keys = [digest([turns, turn.id]) for turn in table]
    columns = {}
    for modality in parse_modalities(modalities):
        fingerprint = {"modality": modality, "model": NAME, "precision": "float32"}
        with ShardWriter(cache.store(fingerprint)) as writer:
            for key, feature in zip(keys, _features(modality, labels), strict=True):
                writer.add(key, feature)
        columns[modality] = Column(fingerprint, {"model": NAME}, {}, list(keys))
    Index(NAME, NAME, Source("manifest", NAME, list(CLASS_TURNS)), table, columns).write(cache.index_path(NAME, NAME))
    return folder


def _turns(count: int) -> Iterator[Turn]:
    rng = np.random.default_rng(0)
    lengths = rng.gamma((MEAN_LENGTH / SD_LENGTH) ** 2, SD_LENGTH**2 / MEAN_LENGTH, count).round().clip(1, MAX_LENGTH)
    dialogues = np.repeat(np.arange(count), lengths.astype(int))[:count]
    labels = rng.choice(list(CLASS_TURNS), count, p=np.array(list(CLASS_TURNS.values())) / MELD_TURNS)
    ends = np.cumsum(list(SPLIT_TURNS.values())) * count / MELD_TURNS
    splits = np.searchsorted(ends, np.searchsorted(dialogues, dialogues), side="right")  # by a dialogue's first turn
    for place, (dialogue, label, split) in enumerate(zip(dialogues, labels, splits, strict=True)):
        speaker = f"s{rng.integers(SPEAKERS)}"
        yield Turn(f"t{place}", f"d{dialogue}", speaker, label=str(label), split=list(SPLIT_TURNS)[split])


def _features(modality: Modality, labels: torch.Tensor) -> Iterator[Feature]:
    """Each layer or face region mixes the causes in its own way, under as much noise again. Frames differ by noise."""
    shape, rng = SHAPES[modality], torch.Generator().manual_seed(INPUTS.index(modality))
    mixture = torch.randn(FACTORS, math.prod(shape[-2:]), generator=rng) / math.sqrt(FACTORS)
    for chunk in labels.split(CHUNK_TURNS):
        causes = torch.randn(len(chunk), FACTORS, generator=rng) + CLARITY[modality] * torch.eye(FACTORS)[chunk]
        values = torch.randn(len(chunk), *shape, generator=rng)
        values.view(len(chunk), -1, mixture.shape[1]).add_((causes @ mixture)[:, None])
        masks = torch.rand(len(chunk), shape[0], generator=rng) < FACE_IN_VIEW
        for row, mask in zip(values.half().numpy(), masks.numpy(), strict=True):
            yield Feature(row, mask if modality == "video" else None)


def main(folder: Path, turns: int = MELD_TURNS, modalities: str = ",".join(INPUTS)) -> None:
    write_generated(folder, turns, modalities)


if __name__ == "__main__":
    typer.run(main)
