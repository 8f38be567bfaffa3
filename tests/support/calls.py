"""A small corpus to extract, and ways to look into its cache."""

from pathlib import Path

import soundfile

import fpkd
from support.media import hum

TURNS = 24
QUICK_FIT = {"group_by": "id", "seeds": 1, "epochs": 1, "head": "linear", "quiet": True}


def write_calls(folder):
    """Two dialogues with words and sound. Returns the manifest."""
    folder.mkdir()
    rows = ["id,dialogue,text,audio,label"]
    for n in range(TURNS):
        soundfile.write(folder / f"{n}.wav", hum(0.3, seed=n), 16000)
        rows.append(f"t{n},d{n // 12},Line {n}.,{n}.wav,{('joy', 'anger')[n % 2]}")
    (folder / "manifest.csv").write_text("\n".join(rows))
    return folder / "manifest.csv"


def extractor(manifest, encoders, **usual):
    usual |= {"encoders": encoders, "quiet": True}
    return lambda dataset=manifest, **options: fpkd.extract(dataset, **usual | options)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def contents(folder="fpkd-cache"):
    """Every file's bytes."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
