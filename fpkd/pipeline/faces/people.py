"""Who is in a turn's frames: BlazeFace's tracks, less what only looks like a face."""

from collections.abc import Sequence

from fpkd.pipeline.faces.blazeface import Face, detect_faces
from fpkd.pipeline.faces.crops import aligned_crop, is_profile
from fpkd.pipeline.faces.mesh import find_mesh
from fpkd.pipeline.faces.tracking import Track, link_tracks
from fpkd.pipeline.inputs import CROP_PIXELS, Picture

SURE_SCORE = 0.8  # the backs of heads, lamps and ornaments score up to about 0.72
CLOSE_UP_WIDTH = 3.9  # in face widths
MAX_OFFSET = 0.6  # of the face from the close-up's centre, in face widths


def find_people(pictures: Sequence[Picture]) -> list[Track]:
    people = []
    for track in link_tracks(pictures, [detect_faces(picture) for picture in pictures]):
        if confirmed := {frame for frame, face in track.items() if _is_face(pictures[frame], face)}:
            # Once there is a person, less will do. Alone, a lamp passes for a profile, and Face Mesh fits a wheel.
            people.append(
                {
                    frame: face
                    for frame, face in track.items()
                    if frame in confirmed or is_profile(face) or find_mesh(pictures[frame], face) is not None
                }
            )
    return people


def _is_face(picture: Picture, face: Face) -> bool:
    """A doubtful face must be found again in close-up."""
    if face.score >= SURE_SCORE:
        return True
    centre, face_pixels = CROP_PIXELS * (1 + 1j) / 2, CROP_PIXELS / CLOSE_UP_WIDTH
    found = detect_faces(aligned_crop(picture, face, CLOSE_UP_WIDTH))
    return any(abs(other.centre - centre) < MAX_OFFSET * face_pixels for other in found)
