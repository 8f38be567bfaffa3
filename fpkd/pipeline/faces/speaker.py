"""Who is in a turn's frames, which of them is speaking, and that person's face in each frame."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from fpkd.core.features import Absent, Cause
from fpkd.pipeline.faces.blazeface import Face, Mesh, detect_faces, face_meshes
from fpkd.pipeline.faces.crops import aligned_crop, is_profile
from fpkd.pipeline.faces.tracking import Track, link_tracks
from fpkd.pipeline.inputs import CROP_PIXELS, FaceStrip, Picture

SURE_SCORE = 0.8  # the backs of heads, lamps and ornaments score up to about 0.72
CLOSE_UP_WIDTH = 3.9  # in face widths
MAX_OFFSET = 0.6  # of the face from the close-up's centre, in face widths

# Mouth movement, in spans of the eyes. Less than STILL is Face Mesh's own jitter, and more than TALKING adds nothing.
STILL = 0.025
TALKING = 0.08
UNSEEN = math.sqrt(STILL * TALKING)  # a mouth that can't be measured counts as halfway

MESH_CROP_WIDTH = 2.0  # in face widths; Face Mesh needs the whole head
MAX_MESH_OFFSET = 0.4  # of a mesh from the crop's centre, in face widths; one further off is a neighbour's

# Pairs of Face Mesh's landmarks.
INNER_LIPS = (13, 14)
MOUTH_CORNERS = (61, 291)
OUTER_EYE_CORNERS = (33, 263)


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


def prominence(track: Track) -> float:
    """Time on screen and size. Size counts for less, as the listener is often the nearer to the camera."""
    return sum(face.score * math.sqrt(face.size) for face in track.values())


def choose_speaker(pictures: Sequence[Picture], people: Sequence[Track]) -> Track:
    """The highest prominence times mouth movement. A mouth is measured only if it can change the choice."""
    ranked = sorted(people, key=prominence, reverse=True)

    @functools.cache
    def weight(rank: int) -> float:
        movement = mouth_movement(pictures, ranked[rank]) if len(ranked[rank]) > 1 else None
        return prominence(ranked[rank]) * (UNSEEN if movement is None else min(max(movement, STILL), TALKING))

    best = 0
    for rank, rival in enumerate(ranked[1:], 1):
        at_most = prominence(rival) * (TALKING if len(rival) > 1 else UNSEEN)
        if at_most > prominence(ranked[best]) * STILL and at_most > weight(best) and weight(rank) > weight(best):
            best = rank
    return ranked[best] if ranked else {}


def find_mesh(picture: Picture, face: Face) -> Mesh | None:
    for mesh in face_meshes(aligned_crop(picture, face, MESH_CROP_WIDTH)):
        if math.dist(mesh[:, :2].mean(0), (0.5, 0.5)) < MAX_MESH_OFFSET / MESH_CROP_WIDTH:
            return mesh
    return None


def mouth_movement(pictures: Sequence[Picture], track: Track) -> float | None:
    """The mean difference between the mouth's shapes in any two frames. None unless it is seen in two."""
    meshes = (find_mesh(pictures[frame], face) for frame, face in track.items())
    shapes = [_mouth_shape(mesh) for mesh in meshes if mesh is not None]
    differences = [math.dist(*pair) for pair in itertools.combinations(shapes, 2)]
    return float(np.mean(differences)) if differences else None


def _mouth_shape(mesh: Mesh) -> tuple[float, float]:
    """Opening and width, in spans of the eyes. Ratios of lengths in 3-D stay the same as the head moves."""
    opening, width, eyes = (math.dist(mesh[a], mesh[b]) for a, b in (INNER_LIPS, MOUTH_CORNERS, OUTER_EYE_CORNERS))
    return opening / eyes, width / eyes
