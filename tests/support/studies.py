"""A small study whose features are imported, so that every command can run on it without an encoder."""

from pathlib import Path

import numpy as np

import fpkd
from support.runs import write_manifest

TAGS = ["anger", "joy", "love"]
QUICK = {"seeds": 2, "width": 32, "learning_rate": 3e-3, "quiet": True}


def study(name="study", turns=300, seed=0, *, change=None, modalities=("text", "face"), **cells):
    """Extracts it, and returns its rows and its features. `cells` are further columns, as functions of a row."""
    rng, mixing = np.random.default_rng(seed), np.random.default_rng(99).normal(size=(2, 3, 16))
    hidden = rng.normal(size=(turns, 3))
    rows = [
        {
            "id": f"t{n}",
            "dialogue": f"d{n // 3}",
            "speaker": f"s{n // 15}",
            "label": TAGS[own.argmax()],
            "tags": ",".join(tag for tag, value in zip(TAGS, own, strict=True) if value > 0.3) or "none",
            "Valence": round(50 + 10 * own[0], 2),
            "arousal": round(3 + own[1], 2),
        }
        for n, own in enumerate(hidden)
    ]
    rows = [row | {column: cell(row) for column, cell in cells.items()} for row in rows]
    face = rng.normal(size=(turns, 3, 4, 16))
    face[:, :, 1] += 2 * (hidden @ mixing[1])[:, None]
    values = {"text": hidden @ mixing[0] + 0.5 * rng.normal(size=(turns, 16)), "face": face}
    names = {"text": "words", "face": "face"}
    features = {names[m]: ([row["id"] for row in rows], values[m].astype(np.float32)) for m in modalities}
    fpkd.extract(
        write_manifest(Path(f"{name}.csv"), change(rows) if change else rows),
        name=name,
        features=features,
        modalities=list(features),
        quiet=True,
    )
    return rows, features
