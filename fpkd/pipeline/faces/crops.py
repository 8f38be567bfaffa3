"""Cropping and aligning a face."""

import cmath
import math

import cv2
import numpy as np

from fpkd.pipeline.faces.blazeface import Face
from fpkd.pipeline.inputs import CROP_PIXELS, FaceStrip, Picture

CROP_WIDTH = 1.3  # in widths of BlazeFace's box, which stops at the eyebrows
CROP_RISE = 0.08  # the crop's centre above the box's, in the same unit
MIN_EYE_GAP = 0.3  # in the same unit; closer eyes mean a profile, where their line says little about tilt
MAX_TILT = math.radians(40)
JPEG_PIXELS, JPEG_QUALITY = 112, 72


def is_profile(face: Face) -> bool:
    return abs(face.eyes[1] - face.eyes[0]) < MIN_EYE_GAP * face.size


def aligned_crop(picture: Picture, face: Face, width: float = CROP_WIDTH) -> Picture:
    """A square around the face, turned so that the eyes are level."""
    tilt = cmath.phase(face.eyes[1] - face.eyes[0])
    if is_profile(face) or abs(tilt) > MAX_TILT:
        tilt = 0.0
    side = width * face.size
    # A large face is cut at its own size and then shrunk, because warping alone would alias.
    pixels = max(CROP_PIXELS, round(side))
    step = cmath.rect(side / pixels, tilt)  # in the picture, for one pixel to the right in the crop
    corner = face.centre - 1j * cmath.rect(CROP_RISE * face.size, tilt) - step * (1 + 1j) * pixels / 2
    matrix = np.array([[step.real, -step.imag, corner.real], [step.imag, step.real, corner.imag]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    crop = cv2.warpAffine(picture, matrix, (pixels, pixels), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(cv2.resize(crop, (CROP_PIXELS, CROP_PIXELS), interpolation=cv2.INTER_AREA), np.uint8)


def jpeg(crop: Picture) -> bytes:
    """Small enough to go into a page by the thousand."""
    small = cv2.resize(crop, (JPEG_PIXELS, JPEG_PIXELS), interpolation=cv2.INTER_AREA)
    options = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    return cv2.imencode(".jpg", cv2.cvtColor(small, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def jpegs(strip: FaceStrip) -> list[bytes | None]:
    """By frame, and None where the face is out of view."""
    return [jpeg(crop) if in_view else None for crop, in_view in zip(*strip, strict=True)]
