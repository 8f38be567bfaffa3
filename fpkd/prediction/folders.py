"""A folder of recordings: which they are, and the journal from which an interrupted prediction resumes."""

import glob
import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fpkd.cache.index import files_below
from fpkd.core.errors import FpkdError
from fpkd.core.files import digest
from fpkd.core.log import Log, counted
from fpkd.heads.predictions import PredictedTurn
from fpkd.pipeline.corpora.clips import MEDIA_SUFFIXES
from fpkd.pipeline.corpora.formats import annotations, classes, transcripts
from fpkd.pipeline.corpora.manifest import read_manifest
from fpkd.prediction.outputs import is_ours, json_line
from fpkd.prediction.pairing import READ_SUFFIXES, UNREAD_SUFFIXES, Pairing
from fpkd.prediction.recordings import Recording

NOT_MEDIA_SUFFIXES = frozenset(
    [*READ_SUFFIXES, *UNREAD_SUFFIXES, ".csv", *annotations.SUFFIXES, ".html", ".jpg", ".jsonl", ".png"]
)
LITTER = re.compile(r"\._.*|\.DS_Store|__MACOSX|Thumbs\.db|desktop\.ini")  # that file managers leave behind

# Short clips share batches. An interruption loses one such chunk.
CHUNK_FILES = 64
CHUNK_SECONDS = 8


def find_recordings(
    folder: Path, language: str | None, log: Log, *, paired: bool, taken: Container[str] = ()
) -> list[Recording]:
    """In `folder` and below, each with its transcript if they are to be `paired`.

    Every other file is named, unless its real path is `taken`.
    """
    found: list[Recording] = []
    skipped: dict[str, list[Path]] = defaultdict(list)  # by reason

    def unreadable(error: OSError) -> None:
        skipped["that can't be opened"].append(Path(error.filename))

    for parent, folders, names in os.walk(folder, onerror=unreadable):
        inner, paths = ([Path(parent, n) for n in sorted(own) if not LITTER.fullmatch(n)] for own in (folders, names))
        paths = [path for path in paths if not taken or os.path.realpath(path) not in taken]
        hidden = {path for path in inner + paths if path.name.startswith(".")}
        skipped["with a hidden name"] += sorted(hidden)
        skipped["linked to another folder"] += [path for path in inner if path.is_symlink() and path not in hidden]
        folders[:] = [path.name for path in inner if path not in hidden]
        recordings = {path: None for path in paths if path not in hidden and _is_recording(path)}
        others = [path for path in paths if path not in hidden and path not in recordings]
        pairing = Pairing(list(recordings), others if paired else [], language)
        own = [
            Recording(path.relative_to(folder).as_posix(), path.absolute(), pairing.transcript_of(path, log))
            for path in recordings
        ]
        used = {recording.subtitles for recording in own}
        skipped["with no sound, and not used as a transcript"] += [path for path in others if path not in used]
        found += own
    for why, paths in skipped.items():
        if paths:
            listed = ", ".join(path.relative_to(folder).as_posix() for path in paths)
            log.notice(f"Skipped {counted(len(paths), 'file')} {why}: {listed}.")
    if not (found or taken):
        raise FpkdError(f"There is no recording in {folder}. Give a transcript or a manifest by its own name.")
    if count := sum(recording.subtitles is not None for recording in found):
        log.notice(f"Using the subtitles beside {counted(count, 'recording')} of {len(found):,}.")
    return found


def _is_recording(path: Path) -> bool:
    """By its ending, so that a broken one is reported, or else by its having sound."""
    from fpkd.pipeline.media.container import extent

    ending = path.suffix.lower()
    return ending in MEDIA_SUFFIXES or (ending not in NOT_MEDIA_SUFFIXES and bool(extent(str(path))[1]))


def subtitles_beside(recording: Path, language: str | None, log: Log) -> Path | None:
    paths = [path for path in recording.parent.glob("[!.]*") if path != recording]
    recordings = [recording, *(path for path in paths if path.suffix.lower() in MEDIA_SUFFIXES)]
    pairing = Pairing(recordings, paths, language)
    if own := pairing.transcript_of(recording, log):
        log.notice(f"Using the subtitles beside it: {own}.")
    elif strays := pairing.strays(recording):
        log.notice(
            f"Not using {', '.join(map(str, strays))}. If that is what is said in {recording.name}, "
            "give it to --subtitles as SRT, WebVTT or plain text."
        )
    return own


def annotation_files(folder: Path) -> list[Path]:
    """The user's own, in `folder` and below."""
    return [path for path in files_below(folder, annotations.SUFFIXES) if not _is_prediction(path)]


def faulty_annotations(files: Sequence[Path], root: Path, columns: Mapping[str, str]) -> dict[Path, str]:
    """Why each can't be used, of those that can't."""
    faulty = {}
    for file in files:
        try:
            turns = read_manifest(file, root, columns=columns, for_training=False).turns
        except FpkdError as error:
            faulty[file] = str(error)
            continue
        paths = {clip.path for turn in turns for clip in (turn.audio, turn.video) if clip}
        if gone := [path for path in paths if not os.path.isfile(path)]:
            faulty[file] = f"its recording {gone[0]} is not there"
    return faulty


def annotation_beside(recording: Path, log: Log) -> Path | None:
    for path in sorted(recording.parent.glob(f"{glob.escape(recording.stem)}.*"), key=lambda path: path.name.lower()):
        if path.stem == recording.stem and annotations.is_annotation(path) and not _is_prediction(path):
            log.notice(f"Using the annotations beside it: {path}.")
            return path
    return None


def _is_prediction(path: Path) -> bool:
    return os.access(path, os.R_OK) and is_ours(path)


def has_words_alone(folder: Path) -> bool:
    """No recording, but transcripts, or texts in a folder for each emotion."""
    files = files_below(folder, (*classes.SUFFIXES, *transcripts.SUFFIXES))
    if any(file.suffix.lower() in MEDIA_SUFFIXES for file in files):
        return False
    return classes.are_emotions(files) or any(map(transcripts.is_transcript, files))


def with_classes(turns: Sequence[PredictedTurn], recordings: Sequence[Recording]) -> list[PredictedTurn]:
    """Where recordings lie in a folder for each emotion, that comes back as their turns' label."""
    if not classes.are_emotions([Path(recording.name) for recording in recordings]):
        return list(turns)
    return [replace(turn, extra={"label": Path(turn.dialogue).parent.name.lower()} | turn.extra) for turn in turns]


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
