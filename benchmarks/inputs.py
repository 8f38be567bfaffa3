"""Inputs of any size, made from a folder of real clips. No two turns have the same file content or prompt."""

import csv
import itertools
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pysubs2
import soundfile

from fpkd.core.turns import Clip
from fpkd.pipeline.inputs import SAMPLE_RATE, Sound
from fpkd.pipeline.media.sound import read_sounds
from fpkd.synthetic.script import LINES

DIALOGUE_TURNS = 10
FRAME_RATE = 24
PAUSE_SECONDS = 0.5


def clips_in(folder: Path) -> list[Path]:
    if not (clips := sorted(folder.glob("[!.]*.mp4"))):
        raise SystemExit(f"There is no .mp4 file in {folder}.")
    return clips


def spoken(turns: int) -> Iterator[dict[str, object]]:
    """Rows with words about as long as MELD's."""
    rng = random.Random(0)
    for number in range(turns):
        label = rng.choice(list(LINES))
        who = {"dialogue": number // DIALOGUE_TURNS, "speaker": ("Anna", "Ben")[number % 2]}
        yield who | {"text": f"{rng.choice(LINES[label])} {number}", "label": label}


def write_manifest(path: Path, rows: Iterable[Mapping[str, object]]) -> Path:
    rows = list(rows)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def short_clips(clips: Sequence[Path], folder: Path, turns: int) -> Path:
    """A manifest. Where clips must repeat, another title gives each copy another cache key and the same work."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number}.mp4" for number in range(turns)]
    for path, clip in zip(paths, itertools.cycle(clips), strict=False):
        repeated(clip, path, 1)
    return write_manifest(folder / "clips.csv", (r | {"video": p} for r, p in zip(spoken(turns), paths, strict=True)))


def repeated(source: Path, path: Path, times: int) -> Path:
    """The same packets, end to end."""
    with av.open(str(source)) as given, av.open(str(path), "w") as made:
        made.metadata["title"] = path.stem
        streams = {s.index: made.add_stream_from_template(s) for s in (*given.streams.video, *given.streams.audio)}
        period = Fraction(given.duration or 0, av.time_base)
        for lap in range(times):
            with av.open(str(source)) as again:
                for packet in again.demux():
                    if packet.size and packet.stream.index in streams and not (lap and packet.pts < 0):
                        shift = round(lap * period / packet.time_base)
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = streams[packet.stream.index]
                        made.mux(packet)
    return path


def sound_of(clip: Path) -> Sound:
    with clip.open("rb") as file:
        return dict(read_sounds(file, {"": Clip(str(clip))}))[""]


def joined(clips: Sequence[Path], path: Path, codec: str, size: tuple[int, int], options: dict[str, str]) -> Path:
    """The clips as one film. An AVI gets no sound, as IEMOCAP's is in other files."""
    with av.open(str(path), "w") as made:
        video = made.add_stream(codec, FRAME_RATE, options, width=size[0], height=size[1], bit_rate=1_500_000)
        audio = None if path.suffix == ".avi" else made.add_stream("aac", SAMPLE_RATE, layout="mono")
        count, sounds = 0, []
        for clip in clips:
            first = count
            with av.open(str(clip)) as given:
                for frame in given.decode(video=0):
                    picture = av.VideoFrame.from_ndarray(
                        frame.to_ndarray(width=size[0], height=size[1], format="rgb24")
                    )
                    picture.pts, picture.time_base, count = count, Fraction(1, FRAME_RATE), count + 1
                    made.mux(video.encode(picture))
            sounds.append(np.resize(sound_of(clip), (count - first) * SAMPLE_RATE // FRAME_RATE))
        made.mux(video.encode(None))
        if audio:
            sound = av.AudioFrame.from_ndarray(np.concatenate(sounds)[None], "fltp", "mono")
            sound.sample_rate, sound.time_base, sound.pts = SAMPLE_RATE, Fraction(1, SAMPLE_RATE), 0
            made.mux([*audio.encode(sound), *audio.encode(None)])
    return path


def write_speech(clips: Sequence[Path], path: Path, seconds: int) -> Path:
    pause = np.zeros(round(PAUSE_SECONDS * SAMPLE_RATE), np.float32)
    talk = np.concatenate([part for clip in clips for part in (sound_of(clip), pause)])
    soundfile.write(path, np.resize(talk, seconds * SAMPLE_RATE).clip(-1, 1), SAMPLE_RATE)
    return path


def spans(seconds: float, turns: int) -> list[tuple[float, float]]:
    """Turns of 3 s, evenly spread."""
    return [(round(start, 2), round(start + 3, 2)) for start in np.linspace(0, seconds - 4, turns).tolist()]


def write_subtitles(path: Path, seconds: float, turns: int) -> Path:
    cues = pysubs2.SSAFile()
    for row, (start, end) in zip(spoken(turns), spans(seconds, turns), strict=True):
        cues.append(pysubs2.SSAEvent(round(1000 * start), round(1000 * end), f"{row['speaker']}: {row['text']}"))
    cues.save(str(path))
    return path
