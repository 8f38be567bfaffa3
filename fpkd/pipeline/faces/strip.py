"""The speaker's aligned face in each of a turn's frames."""

from collections.abc import Sequence

import numpy as np

from fpkd.cache.features import Absent, Cause
from fpkd.pipeline.faces.crops import aligned_crop
from fpkd.pipeline.faces.people import find_people
from fpkd.pipeline.faces.speaker import choose_speaker
from fpkd.pipeline.inputs import CROP_PIXELS, FaceStrip, Picture


def face_strip(pictures: Sequence[Picture | None]) -> FaceStrip | Absent:
    decoded = [(frame, picture) for frame, picture in enumerate(pictures) if picture is not None]
    usable = [picture for _, picture in decoded]
    track = choose_speaker(usable, find_people(usable))
    if not track:
        return Absent(Cause.NO_FACE)
    strip = FaceStrip(np.zeros((len(pictures), CROP_PIXELS, CROP_PIXELS, 3), np.uint8), np.zeros(len(pictures), bool))
    for place, face in track.items():
        frame, picture = decoded[place]
        strip.crops[frame] = aligned_crop(picture, face)
        strip.mask[frame] = True
    return strip
