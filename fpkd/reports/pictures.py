"""Pictures inside a page, and FPA's weights as one."""

import base64
import math
from collections.abc import Sequence

import numpy as np

FULL_RATIO = 4  # to an even weight, at which the overlay is at its strongest; the same for every turn
YELLOW, SHADE = (0, 225, 255, 170), (0, 0, 0, 120)  # BGRA


def overlay(weights: Sequence[float], even: float) -> bytes:
    """A PNG with a pixel for each region: clear at the `even` weight, yellow above it, and dark below."""
    import cv2  # a page without faces needs no OpenCV

    side = math.isqrt(len(weights))
    ratios = np.clip(np.reshape(weights, (side, side)) / even, 1 / FULL_RATIO, FULL_RATIO)
    strength = np.log(ratios) / math.log(FULL_RATIO)  # from -1 to 1
    pixels = np.where(strength[..., None] > 0, YELLOW, SHADE)
    pixels[..., 3] = pixels[..., 3] * np.abs(strength)
    return cv2.imencode(".png", pixels.astype(np.uint8))[1].tobytes()


def data_url(picture: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
