"""A short film of two people whom the demo's head has never met, with subtitles."""

import random
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pysubs2

from fpkd.core.files import published
from fpkd.pipeline.inputs import SAMPLE_RATE
from fpkd.synthetic.portraits import Actor, draw_face
from fpkd.synthetic.script import LINES
from fpkd.synthetic.voices import voice

CAST = {
    "Anna": (Actor((222, 176, 142), (120, 70, 30), (40, 140, 110)), 205),  # with their pitch in Hz
    "Ben": (Actor((186, 134, 100), (35, 30, 30), (200, 140, 40)), 125),
}
STORY = ("exc", "neu", "hap", "fru", "neu", "ang", "sad", "sad", "neu", "hap")  # Anna speaks first
FRAME_RATE = 10
TURN_FRAMES, PAUSE_FRAMES = 11, 4


def write_conversation(video: Path, subtitles: Path) -> None:
    rng, noise, cues = random.Random(0), np.random.default_rng(1), pysubs2.SSAFile()
    pause = np.zeros(PAUSE_FRAMES * SAMPLE_RATE // FRAME_RATE, np.float32)
    sounds = []
    with published(video) as temporary, temporary.open("wb") as file, av.open(file, "w", format="webm") as container:
        picture_stream = container.add_stream("libvpx", FRAME_RATE, width=360, height=240)
        sound_stream = container.add_stream("libopus", SAMPLE_RATE, layout="mono")
        assert isinstance(picture_stream, av.VideoStream) and isinstance(sound_stream, av.AudioStream)
        for turn, emotion in enumerate(STORY):
            name = list(CAST)[turn % 2]
            actor, pitch = CAST[name]
            first = turn * (TURN_FRAMES + PAUSE_FRAMES)
            for number in range(first, first + TURN_FRAMES + PAUSE_FRAMES):
                picture = np.full((240, 360, 3), 170, np.uint8)
                draw_face(picture, 180 + 8 * np.sin(number / 7), 105 + 4 * np.sin(number / 5), 80, actor, emotion)
                container.mux(picture_stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
            sounds += [voice(emotion, TURN_FRAMES / FRAME_RATE, pitch, noise), pause]
            start, end = (1000 * frame // FRAME_RATE for frame in (first, first + TURN_FRAMES))
            cues.append(pysubs2.SSAEvent(start, end, f"{name}: {rng.choice(LINES[emotion])}"))
        sound = av.AudioFrame.from_ndarray(np.concatenate(sounds)[None], "flt", "mono")
        sound.sample_rate, sound.time_base, sound.pts = SAMPLE_RATE, Fraction(1, SAMPLE_RATE), 0
        container.mux([*sound_stream.encode(sound), *sound_stream.encode(None), *picture_stream.encode(None)])
        cues.save(str(subtitles))
