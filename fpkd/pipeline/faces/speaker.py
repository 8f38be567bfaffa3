"""Which of the people in view is speaking."""

import functools
import math
from collections.abc import Sequence

from fpkd.pipeline.faces.mesh import mouth_movement
from fpkd.pipeline.faces.tracking import Track
from fpkd.pipeline.inputs import Picture

# Mouth movement, in spans of the eyes. Less than STILL is Face Mesh's own jitter, and more than TALKING adds nothing.
STILL = 0.025
TALKING = 0.08
UNSEEN = math.sqrt(STILL * TALKING)  # a mouth that can't be measured counts as halfway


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
