"""Caches of made-up features, written through the real store, for testing stage 2."""

import csv
import dataclasses

import numpy as np
import torch

import fpkd
from fpkd.cache.features import Absent, Cause, Feature, digest
from fpkd.cache.folder import Cache
from fpkd.cache.index import Column, Index, Source
from fpkd.cache.turn import Turn
from fpkd.heads.batches import Dialogues
from fpkd.heads.runs import open_run
from fpkd.heads.scaling import scaled

SHAPES = {"text": (2, 64), "audio": (3, 64), "video": (4, 4, 64)}
# Like an encoder, a planted fact moves every dimension a little. There is one pattern for each class, and one spare.
PATTERNS = np.random.default_rng(0).choice([-1.0, 1.0], (4, 64))
CLASSES = ["anger", "joy", "neutral"]


@dataclasses.dataclass
class Made:
    """Noise in every modality, with random labels. Tests plant what should be learned."""

    turns: list
    labels: np.ndarray
    values: dict
    absent: dict

    def plant(self, modality, where=(), *, labels=None, strength=1):
        """Adds the class's pattern to `values[turn][where]`."""
        for turn, label in enumerate(self.labels if labels is None else labels):
            self.values[modality][turn][where] += strength * PATTERNS[label]
        return self

    def change(self, places, **fields):
        for place in places:
            self.turns[place] = dataclasses.replace(self.turns[place], **fields)

    def places(self, split):
        return [place for place, turn in enumerate(self.turns) if turn.split == split]

    def write(self, folder, dataset="made", source=None, model="noise", shards=1):
        cache = Cache(folder)
        cache.create()
        columns = {}
        for modality, values in self.values.items():
            fingerprint = {"modality": modality, "model": model, "precision": "float32"}
            gone = self.absent.get(modality, ())
            entries = [
                Absent(Cause.NOT_GIVEN) if n in gone else digest(row.tobytes().hex()) for n, row in enumerate(values)
            ]
            pairs = list(zip(entries, values.astype(np.float16), strict=True))
            store = cache.store(fingerprint)
            for shard in range(shards):  # as after an extraction, neighbouring turns lie in different ones
                store.write({key: Feature(row) for key, row in pairs[shard::shards] if isinstance(key, str)})
            columns[modality] = Column(fingerprint, {"model": "noise"}, {}, entries)
        source = source or Source("manifest", "made.csv", sorted({turn.label for turn in self.turns if turn.label}))
        Index(dataset, "noise", source, self.turns, columns).write(cache.index_path(dataset, "noise"))
        return folder


def make(dialogues=40, length=6, modalities=tuple(SHAPES), *, splits=True, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(len(CLASSES), size=dialogues * length)
    turns = [
        Turn(
            id=f"t{number}",
            dialogue=f"d{number // length}",
            speaker=f"s{number // length % 10}{'ab'[number % length % 2]}",
            label=CLASSES[label],
            split=("train", "train", "train", "dev", "test")[number // length % 5] if splits else None,
        )
        for number, label in enumerate(labels)
    ]
    return Made(turns, labels, {m: rng.normal(size=(len(turns), *SHAPES[m])) for m in modalities}, {})


def reloaded(run):
    """A run's first head, and the default cache's turns as that head sees them."""
    run, extraction = open_run(run), fpkd.open_cache()
    trained = run.load(run.record["heads"][0])
    inputs = {m: scaled(m, extraction.features(m), scaler) for m, scaler in trained.scalers.items()}
    return trained, Dialogues(extraction.turns, inputs, run.settings, torch.device("cpu"))


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def probabilities(run):
    """By turn id, over the classes in CLASSES."""
    return {row["id"]: [float(row[f"p_{name}"]) for name in CLASSES] for row in read_csv(run / "predictions.csv")}
