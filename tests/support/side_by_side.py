"""Videos in which it is known who talks: one real clip plays beside another that is held on a frame."""

import csv
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
import cv2
import numpy as np

from fpkd.core.features import Absent
from fpkd.core.turns import Clip
from fpkd.pipeline.faces.tracking import Track
from fpkd.pipeline.inputs import Picture
from fpkd.pipeline.media.frames import read_frames

FRAMES = 24
PANEL_WIDTH, PANEL_HEIGHT = 360, 270
SIZES = {"larger": (1.0, 0.6), "equal": (1.0, 1.0), "smaller": (0.6, 1.0)}  # the talker's scale, then the listener's
SIDES = ("left", "right")
# The Javanese actors 1, 3, 5 and 7 are left out: the thresholds were chosen on them.
ACTORS = [f"actor{number:02}" for number in (2, 4, 6, 8, 9, 10)]


class Trial(NamedTuple):
    side: str  # the talker's
    size: str
    video: bytes

    def pictures(self, count: int) -> list[Picture]:
        return pictures_of(io.BytesIO(self.video), count)

    def is_talker(self, track: Track) -> bool:
        return {SIDES[face.centre.real > PANEL_WIDTH] for face in track.values()} == {self.side}


def pictures_of(file: BinaryIO, count: int) -> list[Picture]:
    ((_, pictures),) = read_frames(file, {"": Clip("")}, count)
    assert not isinstance(pictures, Absent), pictures
    return [picture for picture in pictures if picture is not None]


def trials(folder: Path, step: int = 1) -> Iterator[Trial]:
    """Every `step`th clip of the actors talks once, beside another of them. Sides and sizes take turns."""
    with (folder / "manifest.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["speaker"] in ACTORS]
    random = np.random.default_rng(0)
    layouts = list(itertools.product(SIDES, SIZES))
    for number, row in enumerate(rows[::step]):
        others = [other for other in rows if other["speaker"] != row["speaker"]]
        with (folder / row["video"]).open("rb") as file:
            talker = pictures_of(file, FRAMES)
        with (folder / others[random.integers(len(others))]["video"]).open("rb") as file:
            (held,) = pictures_of(file, 1)
        # The clips' emotions come in a cycle of six too, so each round starts one layout later.
        side, size = layouts[(number + number // len(layouts)) % len(layouts)]
        yield Trial(side, size, side_by_side(talker, swaying(held, random), side, size))


def swaying(picture: Picture, random: np.random.Generator) -> list[Picture]:
    """The head shifts, rolls, leans in, and narrows or shortens as if it turned or nodded, under a camera's noise."""
    height, width = picture.shape[:2]
    middle = np.array([width, height]) / 2
    phases = random.uniform(0, 2 * np.pi, 6) + np.outer(np.linspace(0, 2 * np.pi, FRAMES), random.uniform(1, 3, 6))
    pictures = []
    for right, down, roll, lean, turn, nod in np.sin(phases):
        linear = cv2.getRotationMatrix2D((0, 0), 8 * roll, 1 + 0.06 * lean)[:, :2] * (1 + 0.04 * np.array([turn, nod]))
        matrix = np.column_stack([linear, middle - linear @ middle + 0.04 * height * np.array([right, down])])
        moved = cv2.warpAffine(picture, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
        pictures.append((moved + random.integers(-4, 5, (height, width, 1))).clip(0, 255).astype(np.uint8))
    return pictures


def side_by_side(talker: Sequence[Picture], listener: Sequence[Picture], side: str, size: str) -> bytes:
    """An H.264 file."""
    video = io.BytesIO()
    with av.open(video, "w", format="mp4") as container:
        stream = container.add_stream("libx264", 8, {"preset": "veryfast", "threads": "1"})
        stream.codec_context.width, stream.codec_context.height = 2 * PANEL_WIDTH, PANEL_HEIGHT
        for pair in zip(talker, listener, strict=True):
            panels = [_panel(picture, scale) for picture, scale in zip(pair, SIZES[size], strict=True)]
            picture = np.hstack(panels if side == "left" else panels[::-1])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode(None))
    return video.getvalue()


def _panel(picture: Picture, scale: float) -> Picture:
    width, height = round(scale * PANEL_WIDTH), round(scale * PANEL_HEIGHT)
    left, top = (PANEL_WIDTH - width) // 2, (PANEL_HEIGHT - height) // 2
    panel = np.zeros((PANEL_HEIGHT, PANEL_WIDTH, 3), np.uint8)
    panel[top : top + height, left : left + width] = cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
    return panel
