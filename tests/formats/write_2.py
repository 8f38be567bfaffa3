"""Writes `formats/2`, a cache and a run in format 2, into the working folder. Run once, with commit 6bded4a."""

import json
from pathlib import Path

import numpy as np

import fpkd

rng = np.random.default_rng(0)
labels = rng.integers(3, size=60)
rows = [f"t{n},d{n // 3},s{n // 6},{('anger', 'joy', 'neutral')[label]}" for n, label in enumerate(labels)]
Path("calls.csv").write_text("\n".join(["id,dialogue,speaker,label", *rows, ""]))
for name, shape in {"pulse": (4,), "gaze": (3, 2, 4)}.items():
    values = rng.normal(size=(60, *shape)) + np.eye(4)[labels].reshape(60, *[1] * (len(shape) - 1), 4)
    np.savez(f"{name}.npz", id=[f"t{n}" for n in range(60)], values=values.astype(np.float32))

features = {name: f"{name}.npz" for name in ("pulse", "gaze")}
fpkd.extract("calls.csv", name="calls", cache="cache", features=features)
run = fpkd.fit(cache="cache", out="run", teacher="pulse", folds=2, seeds=2, width=8, epochs=5).run
turns = fpkd.predict(run, "calls.csv", features=features).turns
Path("predicted.json").write_text(json.dumps([turn.probabilities for turn in turns[:12]]))
