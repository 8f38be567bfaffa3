"""A run that was trained on real files, for testing prediction."""

import csv

import numpy as np

import fpkd
from fpkd.synthetic.script import LINES
from support.media import ANNA, BEN, hum, scene, write_media

FEELINGS = {"hap": "joy", "ang": "anger", "sad": "sadness"}
SPLITS = ("train", "train", "train", "dev", "test")
TURNS = 4


def write_talk(path, acted, seed=0):
    """One second a turn, with Anna and Ben taking turns."""
    pictures = [scene(((ANNA, BEN)[n % 2], 200 + seed, 90), emotion=e) for n, e in enumerate(acted) for _ in range(5)]
    sound = np.concatenate([hum(1, emotion, seed + n) for n, emotion in enumerate(acted)])
    return write_media(path, pictures, sound[None], rate=5)


def write_manifest(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def train_run(folder, encoders):
    """The run, and the manifest's rows."""
    rows = []
    for number, split in enumerate(SPLITS):
        acted = [list(FEELINGS)[(number + n) % 3] for n in range(TURNS)]
        video = write_talk(folder / f"talk{number}.mp4", acted, 10 * number)
        for n, emotion in enumerate(acted):
            who = {"id": f"{number}-{n}", "dialogue": f"d{number}", "speaker": ("Anna", "Ben")[n % 2]}
            what = {"text": LINES[emotion][number + n // 3], "video": video, "start": n, "end": n + 1}
            rows.append(who | what | {"label": FEELINGS[emotion], "split": split, "room": "=A1"})
    where = {"cache": folder / "cache", "encoders": encoders, "quiet": True}
    fpkd.extract(write_manifest(folder / "talks.csv", rows), **where)
    return fpkd.fit(seeds=2, width=32, out=folder / "run", **where).run, rows
