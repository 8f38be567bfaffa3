"""BlazeFace. This is the only module that knows mediapipe."""

import functools
import importlib.metadata
from typing import Any, NamedTuple

from fpkd.errors import FpkdError
from fpkd.pipeline.inputs import Picture

MEDIAPIPE_VERSION = "0.10.21"  # the last with BlazeFace's weights inside; from 1.0 on it reports usage to Google
FULL_RANGE_MODEL = 1
MIN_SCORE = 0.5


class Face(NamedTuple):
    """In pixels, with points as `x + yj`."""

    centre: complex
    size: float
    eyes: tuple[complex, complex]  # the picture's left one first
    score: float


def detect_faces(picture: Picture) -> list[Face]:
    height, width = picture.shape[:2]
    faces = []
    for detection in _detector().process(picture).detections or ():
        box = detection.location_data.relative_bounding_box
        left, right = (complex(p.x * width, p.y * height) for p in detection.location_data.relative_keypoints[:2])
        centre = complex((box.xmin + box.width / 2) * width, (box.ymin + box.height / 2) * height)
        faces.append(Face(centre, max(box.width * width, box.height * height), (left, right), detection.score[0]))
    return faces


@functools.cache
def _detector() -> Any:
    if (version := importlib.metadata.version("mediapipe")) != MEDIAPIPE_VERSION:
        raise FpkdError(f"mediapipe {version} is installed. Faces need: pip install mediapipe=={MEDIAPIPE_VERSION}")
    from mediapipe.python.solutions.face_detection import FaceDetection

    return FaceDetection(min_detection_confidence=MIN_SCORE, model_selection=FULL_RANGE_MODEL)
