"""BlazeFace and Face Mesh. This is the only module that knows mediapipe."""

import functools
import importlib.metadata
import importlib.util
import platform
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpkd.core.errors import FpkdError
from fpkd.pipeline.inputs import Picture

MEDIAPIPE_VERSION = "0.10.21"  # the last with BlazeFace's weights inside; from 1.0 on it reports usage to Google
FULL_RANGE_MODEL = 1
MIN_SCORE = 0.6  # that model reports nothing lower, whatever it is asked for
MAX_MESHES = 2  # a crop may hold a neighbour's face too

Mesh = NDArray[np.float64]  # [landmarks, xyz], in shares of a square crop's side

WITHOUT_FACES = "Or leave faces out with --modalities text,audio."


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


def face_meshes(crop: Picture) -> list[Mesh]:
    meshes = _mesher().process(crop).multi_face_landmarks or ()
    return [np.array([(point.x, point.y, point.z) for point in mesh.landmark]) for mesh in meshes]


@functools.cache
def _detector() -> Any:
    return _solutions().face_detection.FaceDetection(MIN_SCORE, model_selection=FULL_RANGE_MODEL)


@functools.cache
def _mesher() -> Any:
    # Static-image mode carries nothing from one crop to the next. The refined lips follow speech more closely.
    return _solutions().face_mesh.FaceMesh(static_image_mode=True, max_num_faces=MAX_MESHES, refine_landmarks=True)


def _solutions() -> Any:
    if (version := importlib.metadata.version("mediapipe")) != MEDIAPIPE_VERSION:
        raise FpkdError(f"mediapipe {version} is installed. Faces need: pip install mediapipe=={MEDIAPIPE_VERSION}")
    from mediapipe.python import solutions

    return solutions


def require_face_support(otherwise: str = WITHOUT_FACES) -> None:
    if importlib.util.find_spec("mediapipe") is None:
        raise FpkdError(
            f"Faces need mediapipe {MEDIAPIPE_VERSION}, which is not installed. It exists only for Python 3.11 and "
            "3.12, on macOS and on x86-64 Linux and Windows. "
            f"This is Python {platform.python_version()} on {platform.machine()} {platform.system()}.\n"
            f"On one of those, run: pip install mediapipe=={MEDIAPIPE_VERSION}\n{otherwise}"
        )
    try:
        import cv2  # noqa: F401
    except ImportError as error:
        raise FpkdError(
            f"OpenCV can't start: {error}\nIt needs libGL and GLib. With root: apt-get install libgl1 libglib2.0-0\n"
            "Without: conda install -c conda-forge libgl glib, then add that environment's lib/ to LD_LIBRARY_PATH.\n"
            + otherwise
        ) from error
