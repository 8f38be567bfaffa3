"""A detected face's landmarks, and how much its mouth moves."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from fpkd.pipeline.faces.blazeface import Face, Mesh, face_meshes
from fpkd.pipeline.faces.crops import aligned_crop
from fpkd.pipeline.faces.tracking import Track
from fpkd.pipeline.inputs import Picture

MESH_CROP_WIDTH = 2.0  # in face widths; Face Mesh needs the whole head
MAX_MESH_OFFSET = 0.4  # of a mesh from the crop's centre, in face widths; one further off is a neighbour's

# Pairs of Face Mesh's landmarks.
INNER_LIPS = (13, 14)
MOUTH_CORNERS = (61, 291)
OUTER_EYE_CORNERS = (33, 263)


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
