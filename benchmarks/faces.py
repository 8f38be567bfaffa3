"""How often the talking face is chosen, and what choosing it costs, with and without mouth movement.

python -m benchmarks.faces JAVANESE_FOLDER [FOLDER_OF_MP4_CLIPS...] --frames 8
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from tabulate import tabulate

from fpkd.pipeline.faces.blazeface import detect_faces
from fpkd.pipeline.faces.speaker import choose_speaker, find_people, prominence
from fpkd.pipeline.faces.tracking import Track, link_tracks
from fpkd.pipeline.inputs import Picture
from tests.support.side_by_side import Trial, pictures_of, trials

RULES: dict[str, Callable[[list[Picture]], Track]] = {
    "time and size": lambda pictures: _most_prominent(link_tracks(pictures, [detect_faces(p) for p in pictures])),
    "+ second look": lambda pictures: _most_prominent(find_people(pictures)),
    "+ mouth movement": lambda pictures: choose_speaker(pictures, find_people(pictures)),
}


def _most_prominent(tracks: list[Track]) -> Track:
    return max(tracks, key=prominence, default={})


def accuracy(videos: list[Trial], frames: int) -> str:
    hits = defaultdict(list)
    for trial in videos:
        pictures = trial.pictures(frames)
        row = [trial.is_talker(rule(pictures)) for rule in RULES.values()]
        for group in ("all", f"side: {trial.side}", f"size: {trial.size}"):
            hits[group].append(row)
    table = [[group, len(rows), *100 * np.mean(rows, 0)] for group, rows in sorted(hits.items())]
    return str(tabulate(table, ["talker chosen, %", "videos", *RULES], floatfmt=".1f"))


def cost(clips: Iterable[list[Picture]]) -> list[float]:
    """Mean milliseconds of CPU a clip: to decode it, then for each rule."""
    rows, start = [], time.process_time()
    for pictures in clips:
        moments = [start, time.process_time()]
        for rule in RULES.values():
            rule(pictures)
            moments.append(time.process_time())
        rows.append(np.diff(moments))
        start = moments[-1]
    return list(1000 * np.mean(rows, 0))


def _decoded(folder: Path, frames: int) -> Iterable[list[Picture]]:
    for path in sorted(folder.rglob("*.mp4")):
        with path.open("rb") as file:
            yield pictures_of(file, frames)


def main(javanese: Path, folders: Annotated[list[Path] | None, typer.Argument()] = None, frames: int = 8) -> None:
    videos = list(trials(javanese))
    print(accuracy(videos, frames), end="\n\n")  # which also loads the models, before anything is timed
    table = [["side by side", *cost(trial.pictures(frames) for trial in videos)]]
    table += [[folder.name, *cost(_decoded(folder, frames))] for folder in (javanese, *(folders or ()))]
    print(tabulate(table, ["CPU ms a clip", "decoding", *RULES], floatfmt=".0f"))


if __name__ == "__main__":
    typer.run(main)
