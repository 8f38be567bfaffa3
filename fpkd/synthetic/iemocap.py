"""A small corpus in IEMOCAP's layout, with the oddities of the real release and of users' copies."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import soundfile

from fpkd.pipeline.inputs import SAMPLE_RATE, Picture
from fpkd.synthetic.portraits import Actor, draw_face
from fpkd.synthetic.script import LINES, next_emotion
from fpkd.synthetic.voices import voice

DIALOGUES = (
    *("Ses01F_impro01", "Ses01M_impro01", "Ses02F_script01_2", "Ses02M_impro03", "Ses03F_impro05"),
    *("Ses03M_impro08a", "Ses04F_impro02", "Ses04M_script02_1", "Ses05F_impro04", "Ses05M_script01_1b"),
)
FRAME_RATE = Fraction(30000, 1001)
PITCH_HZ = {"F": 210, "M": 120}
SHIRTS = {"F": (190, 40, 50), "M": (40, 80, 190)}
HAIR = {"F": (150, 95, 30), "M": (30, 25, 25)}
SKINS = ((232, 190, 160), (200, 150, 115), (170, 120, 90), (238, 200, 175), (210, 165, 130))
RATERS_WORDS = {
    **{"hap": "Happiness", "sad": "Sadness", "neu": "Neutral", "ang": "Anger", "exc": "Excited", "fru": "Frustration"},
    **{"sur": "Surprise", "fea": "Fear", "dis": "Disgust", "oth": "Other"},
}
APPLE_STUB = b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X        \xff\xfe"


@dataclass(frozen=True)
class Line:
    id: str
    actor: str  # F or M
    start: float
    end: float
    text: str
    acted: str  # the emotion in the words, voice and face
    code: str  # the label file's


def write_iemocap(root: Path, *, turns: int = 12, seed: int = 0) -> dict[str, list[Line]]:
    """Writes `turns` rated turns a dialogue, and returns them in spoken order."""
    rng, noise = random.Random(seed), np.random.default_rng(seed)
    script = {name: list(_lines(name, number, turns, rng)) for number, name in enumerate(DIALOGUES)}
    for name, lines in script.items():
        session = int(name[4])
        folder = root / f"Session{session}"
        if session == 1:
            folder /= "Session1"  # as some unpackers leave it
        newline = "\r\n" if session % 2 else "\n"
        labels = _label_file(lines)
        _file(folder / "dialog" / "EmoEvaluation" / f"{name}.txt").write_text(labels, newline=newline)
        _file(folder / "dialog" / "EmoEvaluation" / "Categorical" / f"{name}_e2_cat.txt").write_text("not labels\n")
        _file(folder / "dialog" / "transcriptions" / f"{name}.txt").write_text(
            _transcript(name, lines), newline=newline
        )

        both = np.zeros((round(max(line.end for line in lines) * SAMPLE_RATE) + 2, 2), np.float32)
        for line in lines:
            sound = voice(line.acted, line.end - line.start, PITCH_HZ[line.actor] * (0.94 + 0.02 * session), noise)
            soundfile.write(_file(folder / "sentences" / "wav" / name / f"{line.id}.wav"), sound, SAMPLE_RATE)
            both[round(line.start * SAMPLE_RATE) :][: len(sound), int(line.actor != name[5])] += sound
        soundfile.write(_file(folder / "dialog" / "wav" / f"{name}.wav"), both, SAMPLE_RATE)
        _write_video(_file(folder / "dialog" / "avi" / ("Divx" if session == 2 else "DivX") / f"{name}.avi"), lines)
    return script


def _file(path: Path) -> Path:
    """Makes room for a file, and puts beside it the stub that macOS would."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name(f"._{path.name}").write_bytes(APPLE_STUB)
    return path


def _lines(name: str, number: int, turns: int, rng: random.Random) -> Iterator[Line]:
    moods: dict[str, str | None] = {"F": None, "M": None}
    start = end = 0.5
    for place in range(turns):
        actor = "FM"[(place + number) % 2]
        code = acted = moods[actor] = next_emotion(moods[actor], rng)
        text = rng.choice(LINES[acted])
        # Turns overlap, and the second starts before the one that the transcript lists first.
        start = start - 0.1 if place == 1 else end - 0.15
        end = max(end, start) + rng.uniform(0.7, 1.2)
        if place == 2 and number % 3 == 0:
            code, acted, text = "xxx", "hap", rng.choice(LINES["hap"] if number else ["[LAUGHTER]"])
        elif place == 2:
            code, acted = ("xxx", "sur", "fea", "oth", "dis")[number % 5], "neu"
        yield Line(f"{name}_{actor}{place // 2:03}", actor, round(start, 4), round(end, 4), text, acted, code)


def _label_file(lines: list[Line]) -> str:
    blocks = ["% [START_TIME - END_TIME] TURN_NAME EMOTION [V, A, D]\n"]
    for line in sorted(lines, key=lambda line: line.id):  # all of hers, then all of his
        if line.code != "xxx":
            votes = [RATERS_WORDS[line.code], RATERS_WORDS[line.code], "Other", "Neutral"]
        elif line.acted == "hap":  # no majority of raters, but two people put happiness first
            votes = ["Happiness; Excited", "Neutral", "Excited", "Happiness"]
        else:
            votes = ["Happiness", "Neutral; Happiness", "Excited; Happiness", "Sadness"]
        raters = ("E1", "E2", "E4", f"{line.actor}1")
        blocks.append(
            f"[{line.start:.4f} - {line.end:.4f}]\t{line.id}\t{line.code}\t[2.5000, 3.0000, 2.0000]\n"
            + "".join(
                f"C-{rater}:\t{vote};\t({'Happiness, perhaps' if vote == 'Other' else ''})\n"
                for rater, vote in zip(raters, votes, strict=True)
            )
            + "A-E3:\tval 3; act 2; dom  2;\t()\n"
        )
    return "\n".join(blocks)


def _transcript(name: str, lines: list[Line]) -> str:
    rows = [f"{line.id} [{line.start:08.4f}-{line.end:08.4f}]: {line.text}" for line in lines]
    unrated = f"{name}_MXX0 [001.0000-001.5000]: [BREATHING]"
    return "\n".join([*rows[:2], "M: Mm-hmm.", unrated, *rows[2:], unrated, ""])


def _write_video(path: Path, lines: list[Line]) -> None:
    with path.open("wb") as file, av.open(file, "w", format="avi") as container:
        stream = container.add_stream("mpeg4", FRAME_RATE, {"bf": "2", "g": "60"}, width=720, height=480)
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.bit_rate = 1_500_000
        for number in range(round((max(line.end for line in lines) + 0.3) * FRAME_RATE)):
            frame = av.VideoFrame.from_ndarray(_picture(path.stem, lines, float(number / FRAME_RATE)), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def _picture(name: str, lines: list[Line], time: float) -> Picture:
    """The actor whose letter follows the session's number sits on the left."""
    picture = np.zeros((480, 720, 3), np.uint8)
    band = picture[120:360]
    band[:] = 170
    for actor in "FM":
        own = [line.acted for line in lines if line.actor == actor and line.start <= time]
        x = (180 if actor == name[5] else 540) + 8 * np.sin(1.3 * time)
        looks = Actor(SKINS[int(name[4]) - 1], HAIR[actor], SHIRTS[actor])
        draw_face(band, x, 105 + 4 * np.sin(2.1 * time), 80, looks, own[-1] if own else "neu")
    return picture
