"""Following each person through a turn's frames."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from fpkd.pipeline.faces.blazeface import Face
from fpkd.pipeline.inputs import Picture

CUT_DIFFERENCE = 22  # mean change of a thumbnail's pixels, of 255, from which two frames are different shots
MAX_STEP = 1.0  # how far a face moves within a shot, in face widths
MAX_ZOOM = 1.5  # how much its size changes there
# How much a person's colours change, as a Bhattacharyya distance: where position vouches for them, and where it can't.
MAX_CHANGE_NEARBY = 0.55
MAX_CHANGE_ANYWHERE = 0.33

# Hair and face, then clothes: left, top, right and bottom, in face widths from the face's centre.
LOOK_AREAS = ((-0.6, -0.9, 0.6, 0.5), (-0.8, 0.8, 0.8, 1.8))

Track = dict[int, Face]  # one person's face, by frame; frames without them are left out


class Sighting(NamedTuple):
    frame: int
    shot: int
    face: Face
    look: list[Any]  # a colour histogram of each area, None where it is outside the picture


def link_tracks(pictures: Sequence[Picture], faces: Sequence[list[Face]]) -> list[Track]:
    """Links each frame's faces by position within a shot, and by colours across cuts."""
    tracks: list[list[Sighting]] = []
    for frame, (picture, shot) in enumerate(zip(pictures, _shots(pictures), strict=True)):
        seen = [Sighting(frame, shot, face, _look(picture, face)) for face in faces[frame]]
        links = [
            (cost, track, sighting)
            for track, sighting in itertools.product(tracks, seen)
            if (cost := _link_cost(track, sighting)) is not None
        ]
        for _, track, sighting in sorted(links, key=lambda link: link[0]):
            if track[-1].frame < frame and any(other is sighting for other in seen):
                track.append(sighting)
                seen = [other for other in seen if other is not sighting]
        tracks += [[sighting] for sighting in seen]
    return [{sighting.frame: sighting.face for sighting in track} for track in tracks]


def _shots(pictures: Sequence[Picture]) -> list[int]:
    thumbnails = [cv2.resize(p[::4, ::4], (32, 18), interpolation=cv2.INTER_AREA).astype(float) for p in pictures]
    cuts = (int(np.abs(after - before).mean() > CUT_DIFFERENCE) for before, after in itertools.pairwise(thumbnails))
    return list(itertools.accumulate(cuts, initial=0))


def _link_cost(track: list[Sighting], new: Sighting) -> float | None:
    """Lower for a likelier match, and None where this is taken to be somebody else."""
    last = track[-1]
    small, large = sorted((last.face.size, new.face.size))
    step = abs(new.face.centre - last.face.centre) / large
    change = min(_change(sighting, new) for sighting in track)
    if last.shot == new.shot and step < MAX_STEP and large < MAX_ZOOM * small and change < MAX_CHANGE_NEARBY:
        return change + step / 4
    return 1 + change if change < MAX_CHANGE_ANYWHERE else None


def _look(picture: Picture, face: Face) -> list[Any]:
    histograms: list[Any] = []
    for area in LOOK_AREAS:
        left, top, right, bottom = (
            max(0, round(middle + offset * face.size))
            for middle, offset in zip((face.centre.real, face.centre.imag) * 2, area, strict=True)
        )
        patch = picture[top:bottom, left:right]
        if patch.size:
            hsv = cv2.cvtColor(cv2.resize(patch, (48, 48)), cv2.COLOR_RGB2HSV)
            histograms.append(cv2.calcHist([hsv], [0, 1, 2], None, [12, 4, 4], [0, 180, 0, 256, 0, 256]))
        else:
            histograms.append(None)
    return histograms


def _change(one: Sighting, other: Sighting) -> float:
    pairs = [(a, b) for a, b in zip(one.look, other.look, strict=True) if a is not None and b is not None]
    return float(np.mean([cv2.compareHist(a, b, cv2.HISTCMP_BHATTACHARYYA) for a, b in pairs])) if pairs else 1.0
