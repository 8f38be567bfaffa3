"""Cropping and aligning the tracked face."""

import cmath
import math
from collections.abc import Sequence

import cv2
import numpy as np

from fpkd.cache.features import Absent, Cause
from fpkd.pipeline.faces.blazeface import Face, detect_faces
from fpkd.pipeline.faces.tracking import follow_one_person
from fpkd.pipeline.inputs import CROP_PIXELS, FaceStrip, Picture

CROP_WIDTH = 1.3  # in widths of BlazeFace's box, which stops at the eyebrows
CROP_RISE = 0.08  # the crop's centre above the box's, in the same unit
MIN_EYE_GAP = 0.3  # in the same unit; closer eyes mean a profile, where their line says little about tilt
MAX_TILT = math.radians(40)


def face_strip(pictures: Sequence[Picture | None]) -> FaceStrip | Absent:
    decoded = [(frame, picture) for frame, picture in enumerate(pictures) if picture is not None]
    usable = [picture for _, picture in decoded]
    track = follow_one_person(usable, [detect_faces(picture) for picture in usable])
    if not track:
        return Absent(Cause.NO_FACE)
    strip = FaceStrip(np.zeros((len(pictures), CROP_PIXELS, CROP_PIXELS, 3), np.uint8), np.zeros(len(pictures), bool))
    for place, face in track.items():
        frame, picture = decoded[place]
        strip.crops[frame] = aligned_crop(picture, face)
        strip.mask[frame] = True
    return strip


def aligned_crop(picture: Picture, face: Face) -> Picture:
    """A square around the face, turned so that the eyes are level."""
    eye_line = face.eyes[1] - face.eyes[0]
    tilt = cmath.phase(eye_line)
    if abs(eye_line) < MIN_EYE_GAP * face.size or abs(tilt) > MAX_TILT:
        tilt = 0.0
    side = CROP_WIDTH * face.size
    # A large face is cut at its own size and then shrunk, because warping alone would alias.
    pixels = max(CROP_PIXELS, round(side))
    step = cmath.rect(side / pixels, tilt)  # in the picture, for one pixel to the right in the crop
    corner = face.centre - 1j * cmath.rect(CROP_RISE * face.size, tilt) - step * (1 + 1j) * pixels / 2
    matrix = np.array([[step.real, -step.imag, corner.real], [step.imag, step.real, corner.imag]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    crop = cv2.warpAffine(picture, matrix, (pixels, pixels), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(cv2.resize(crop, (CROP_PIXELS, CROP_PIXELS), interpolation=cv2.INTER_AREA), np.uint8)
