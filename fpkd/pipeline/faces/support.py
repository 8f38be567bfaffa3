"""Whether this machine can detect faces, and what to do if it can't."""

import importlib.util

from fpkd.errors import FpkdError

WITHOUT_FACES = "Or leave faces out with --modalities text,audio."


def require_face_support() -> None:
    if importlib.util.find_spec("mediapipe") is None:
        raise FpkdError(
            "Faces need mediapipe 0.10.21, which has wheels for Python 3.11 and 3.12 only. Install fpkd under one of "
            f"those (`make` does), and no later mediapipe.\n{WITHOUT_FACES}"
        )
    try:
        import cv2  # noqa: F401
    except ImportError as error:
        raise FpkdError(
            f"OpenCV can't start: {error}\nIt needs libGL and GLib. With root: apt-get install libgl1 libglib2.0-0\n"
            "Without: conda install -c conda-forge libgl glib, then add that environment's lib/ to LD_LIBRARY_PATH.\n"
            + WITHOUT_FACES
        ) from error
