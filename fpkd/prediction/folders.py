"""A folder of recordings: which they are, and the journal from which an interrupted prediction resumes."""

import glob
import json
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fpkd.core.errors import FpkdError
from fpkd.core.files import digest
from fpkd.core.log import Log
from fpkd.heads.predictions import PredictedTurn
from fpkd.pipeline.corpora import subtitles
from fpkd.prediction.outputs import is_ours, json_line
from fpkd.prediction.recordings import Recording

SOUND_SUFFIXES = ".aac .aif .aiff .amr .flac .m4a .mka .mp3 .oga .ogg .opus .wav .wma"
VIDEO_SUFFIXES = ".3gp .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogv .ts .webm .wmv"
MEDIA_SUFFIXES = frozenset(f"{SOUND_SUFFIXES} {VIDEO_SUFFIXES}".split())

# Short clips share batches. An interruption loses one such chunk.
CHUNK_FILES = 64
CHUNK_SECONDS = 8


def find_recordings(folder: Path) -> list[Recording]:
    """In `folder` and below, without hidden files, each with the subtitles that have its name."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        paths = [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
        beside = _subtitles_by_stem(paths)
        found += [
            Recording(path.relative_to(folder).as_posix(), path.absolute(), beside.get(path.stem))
            for path in paths
            if path.suffix.lower() in MEDIA_SUFFIXES
        ]
    if not found:
        raise FpkdError(f"There is no recording in {folder}: no file ends in {SOUND_SUFFIXES} {VIDEO_SUFFIXES}.")
    return found


def subtitles_beside(recording: Path, log: Log) -> Path | None:
    alike = sorted(recording.parent.glob(f"{glob.escape(recording.stem)}.*"))
    found = _subtitles_by_stem(alike)
    if own := found.get(recording.stem):
        log.notice(f"Using the subtitles beside it: {own}.")
    elif found:
        log.notice(f"Not using {min(found.values())}, which may be a translation. To use it, give --subtitles.")
    return own


def _subtitles_by_stem(paths: Sequence[Path]) -> dict[str, Path]:
    """`talk.srt` belongs to `talk.mp4`. `talk.fr.srt` does not, as it may be a translation."""
    return {
        path.stem: path
        for suffix in reversed(subtitles.SUFFIXES)
        for path in paths
        if path.suffix.lower() == suffix and path.is_file() and not is_ours(path)
    }


def chunks(recordings: Sequence[Recording]) -> Iterator[Sequence[Recording]]:
    """Each is about CHUNK_SECONDS of work, going by the last one's bytes and how long the caller took over it."""
    sizes = np.cumsum([0, *(_stamp(recording.path)[0] + 1 for recording in recordings)])
    first, room = 0, 0.0
    while first < len(recordings):
        stop = int(np.clip(np.searchsorted(sizes, sizes[first] + room, "right") - 1, first + 1, first + CHUNK_FILES))
        began = time.monotonic()
        yield recordings[first:stop]
        room = (sizes[min(stop, len(recordings))] - sizes[first]) * CHUNK_SECONDS / max(time.monotonic() - began, 1e-3)
        first = stop


class Journal:
    """A line for each finished recording, under a key of all that decides its turns. With no path it keeps nothing."""

    def __init__(self, path: Path | None, options: Any) -> None:
        self.path, self._options = path, options
        self._lines: dict[str, str] = {}
        if path and path.exists():
            # A kill may have cut the last line short.
            *whole, _ = path.read_text(encoding="utf-8", errors="replace").split("\n")
            self._lines = {line[:32]: line[33:] for line in whole if line.endswith("]\t")}

    def recall(self, recording: Recording) -> list[PredictedTurn] | None:
        line = self._lines.get(self._key(recording))
        return None if line is None else [PredictedTurn(**turn) for turn in json.loads(line)]

    def add(self, recording: Recording, turns: Sequence[PredictedTurn]) -> None:
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="utf-8") as file:
                file.write(f"\n{self._key(recording)} [{','.join(map(json_line, turns))}]\t\n")

    def _key(self, recording: Recording) -> str:
        files = [(str(path), _stamp(path)) for path in (recording.path, recording.subtitles) if path]
        return digest([self._options, recording.name, files])


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:  # such as a broken link, which is reported when it is read
        return (0,)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
