"""Caches of made-up features, written through the real store, for testing stage 2."""

import csv
import dataclasses

import numpy as np

import fpkd
from fpkd.cache.folder import Cache
from fpkd.cache.index import Column, Index, Source
from fpkd.core.features import Absent, Cause, Feature
from fpkd.core.files import digest
from fpkd.core.turns import Turn
from fpkd.heads.run import Run
from fpkd.pipeline.imported import read_imported
from fpkd.pipeline.plan import ImportPlan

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
    measures: dict = dataclasses.field(default_factory=dict)  # imported, by modality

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
        for modality, values in self.measures.items():
            plan = ImportPlan.of(read_imported(modality, ([turn.id for turn in self.turns], values)), self.turns, cache)
            plan.store_all()
            columns[modality] = plan.column({})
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


def predicted(run, turns):
    """The first seed's probabilities for those turns of the default cache."""
    extraction = fpkd.open_cache()
    return Run.load(run).predict(extraction.turns, extraction, turns).by_seed[0, turns]


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def probabilities(run):
    """By turn id, over the classes in CLASSES."""
    return {row["id"]: [float(row[f"p_{name}"]) for name in CLASSES] for row in read_csv(run / "predictions.csv")}
