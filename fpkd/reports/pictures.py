"""Face crops and FPA's weights, as pictures small enough to go into a page by the thousand."""

import base64
import math
from collections.abc import Sequence

import numpy as np

from fpkd.pipeline.inputs import Picture

PIXELS = 112
JPEG_QUALITY = 72
DARKEST = 0.8  # the opacity of the shade over a region with no weight


def jpeg(crop: Picture) -> bytes:
    import cv2  # a page without faces needs no OpenCV

    small = cv2.cvtColor(cv2.resize(crop, (PIXELS, PIXELS), interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY, cv2.IMWRITE_JPEG_OPTIMIZE, 1])[
        1
    ].tobytes()


def shade(weights: Sequence[float], highest: float) -> bytes:
    """A black PNG with a pixel for each region, which is clear at the `highest` weight."""
    import cv2

    side = math.isqrt(len(weights))
    pixels = np.zeros((side, side, 4), np.uint8)
    pixels[..., 3] = np.round(255 * DARKEST * (1 - np.reshape(weights, (side, side)) / highest))
    return cv2.imencode(".png", pixels)[1].tobytes()


def data_url(picture: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
