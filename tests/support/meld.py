"""A small tree in MELD's layout, with the oddities of the real archive."""

import csv
from fractions import Fraction

import numpy as np

from fpkd.synthetic.iemocap import APPLE_STUB
from fpkd.synthetic.script import LINES
from support.media import ANNA, BEN, hum, scene, write_media

HEADER = "Sr No.,Utterance,Speaker,Emotion,Sentiment,Dialogue_ID,Utterance_ID,Season,Episode,StartTime,EndTime"
FEELINGS = [("neu", "neutral", "neutral"), ("hap", "joy", "positive"), ("ang", "anger", "negative")]
SPEAKERS = ["Anna", "Ben", "All", "Anna and Ben"]
FOLDERS = {"train": "train_splits", "dev": "dev_splits_complete", "test": "output_repeated_splits_test"}
DIALOGUES = {"train": 7, "dev": 2, "test": 2}
UTTERANCES = (0, 1, 3, 10)  # with gaps, and in another order as text
FRAME_RATE = Fraction(24000, 1001)

CORRUPT, ABSENT = "train/dia1_utt3", "dev/dia1_utt1"
SILENT, FACELESS, ONE_FRAME, LONG = "train/dia2_utt0", "train/dia2_utt1", "train/dia3_utt0", "test/dia1_utt10"
RIGHT_TWIN, WRONG_TWIN, ZERO_LENGTH = "test/dia0_utt0", "test/dia0_utt1", "test/dia0_utt3"


def write_meld(root):
    """Unpacked in place for dev and test, and into a folder of its own for train."""
    for split, dialogues in DIALOGUES.items():
        parent = root / "train" if split == "train" else root
        rows = []
        for number, (dialogue, utterance) in enumerate((d, u) for d in range(dialogues) for u in UTTERANCES):
            name, (acted, emotion, sentiment) = f"dia{dialogue}_utt{utterance}", FEELINGS[number % 3]
            turn, path = f"{split}/{name}", parent / FOLDERS[split] / f"{name}.mp4"
            text = LINES[acted][number % 8].replace("'", "\x92") + ("\x85 or\xa0so, caf\xe9" if number == 0 else "")
            start, end = ("0:20:57,25", "0:20:57,25" if turn == ZERO_LENGTH else "00:20:57,850")
            rows.append(
                [number + 1, text, SPEAKERS[number % 4], emotion, sentiment, dialogue, utterance, 4, 7, start, end]
            )

            seconds = {ONE_FRAME: 0.04, LONG: 35, RIGHT_TWIN: 1.5}.get(turn, 0.6)
            if turn != ABSENT:
                _clip(path, turn, acted, seconds, seed=number + len(split))
            if turn == CORRUPT:
                path.write_bytes(path.read_bytes().partition(b"moov")[0][:-4])
            if turn in (RIGHT_TWIN, WRONG_TWIN, ZERO_LENGTH):
                _clip(path.with_name(f"final_videos_test{name}.mp4"), turn, acted, 0.6 if turn == RIGHT_TWIN else 2, 99)
            path.with_name(f"._{path.name}").write_bytes(APPLE_STUB)
        _clip(parent / FOLDERS[split] / "dia99_utt0.mp4", "has no row", "neu", 0.3, 0)
        with (parent / f"{split}_sent_emo.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([HEADER.split(","), *rows])
    return root


def _clip(path, turn, acted, seconds, seed):
    people = [] if turn == FACELESS else [(ANNA, 130 + seed, 90), (BEN, 340, 50)]
    surround = np.zeros((6, round(seconds * 48000)))
    surround[2] = np.resize(np.repeat(hum(seconds, acted, seed), 3), surround.shape[1]) * (
        0.001 if turn == SILENT else 1
    )
    pictures = [scene(*people, emotion=acted)] * max(1, round(seconds * FRAME_RATE))
    write_media(path, pictures, surround, rate=FRAME_RATE, sample_rate=48000, timecode=True)
