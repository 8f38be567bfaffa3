"""Media files with known content."""

from fractions import Fraction

import av
import numpy as np

from fpkd.synthetic.portraits import Actor, draw_face
from fpkd.synthetic.voices import voice

ANNA = Actor((232, 190, 160), (150, 95, 30), (190, 40, 50))
BEN = Actor((170, 120, 90), (30, 25, 25), (40, 80, 190))


def hum(seconds=1.0, emotion="neu", seed=0):
    return voice(emotion, seconds, 150, np.random.default_rng(seed))


def scene(*people, emotion="neu", background=170):
    """Each person is (actor, x, face width)."""
    picture = np.full((240, 426, 3), background, np.uint8)
    for actor, x, width in people:
        draw_face(picture, x, 100, width, actor, emotion)
    return picture


def numbered(number):
    """A frame that shows its number as eight black or white bars, over noise that keeps the encoder busy."""
    picture = np.roll(np.random.default_rng(0).integers(0, 255, (96, 128, 3), np.uint8), number, axis=1)
    picture[:48] = np.repeat([255 * (number >> bit & 1) for bit in range(8)], 16)[None, :, None]
    return picture


def number_of(picture):
    return sum(int(picture[24, 16 * bit + 8, 0] > 127) << bit for bit in range(8))


def write_media(path, pictures=(), channels=None, *, codec="libx264", options=None, ticks=None, rate=25, **extra):
    """`channels` is [channels, samples]. `ticks` are the pictures' time stamps, in frames at `rate`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sample_rate = extra.get("sample_rate", 16000)
    layout = None if channels is None else {1: "mono", 2: "stereo", 6: "5.1"}[len(channels)]

    def add_sound(container):
        return container.add_stream(extra.get("sound_codec", "aac"), sample_rate, layout=layout)

    with av.open(str(path), "w", options=extra.get("muxer")) as container:
        if extra.get("data_first"):
            container.add_data_stream("bin_data")
        if channels is not None and extra.get("sound_first"):
            audio = add_sound(container)
        if len(pictures):
            height, width = pictures[0].shape[:2]
            video = container.add_stream(codec, rate, options or {}, width=width, height=height)
            video.codec_context.pix_fmt = extra.get("pixels", "yuv420p")
            if "aspect" in extra:
                video.codec_context.sample_aspect_ratio = extra["aspect"]
            if "rotation" in extra:
                video.set_display_rotation(extra["rotation"])
        if channels is not None and not extra.get("sound_first"):
            audio = add_sound(container)
        if extra.get("timecode"):
            container.metadata["timecode"] = "00:00:00:00"  # gives an MP4 a data stream
        for tick, picture in zip(ticks or range(len(pictures)), pictures, strict=True):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts, frame.time_base = tick, 1 / Fraction(rate)
            container.mux(video.encode(frame))
        if len(pictures):
            container.mux(video.encode(None))
        if channels is not None:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(channels, np.float32), "fltp", layout)
            frame.sample_rate, frame.time_base = sample_rate, Fraction(1, sample_rate)
            frame.pts = round(extra.get("sound_start", 0) * sample_rate)
            container.mux(audio.encode(frame))
            container.mux(audio.encode(None))
    return path
