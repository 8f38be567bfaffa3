"""What the cache remembers only to save time: facts about files, and the words that Whisper heard."""

import contextlib
import json
import os
import re
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from fpkd.core.files import content_hash, digest, write_json

T = TypeVar("T")

TRANSCRIPTS_NAME = re.compile(r"[0-9a-f]{32}\.json")
SOUNDPRINTS = "soundprints"

Transcript = tuple[str, str]  # the words and their language, both empty where there was no speech


def stamp_of(path: str | Path) -> str:
    """The change time catches a replacement that kept the size and the modification time."""
    status = os.stat(path)
    return f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"


class FileMemo:
    """With no path, it starts empty and is never saved. Its file is read when it is first needed."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._changed = False
        self._loaded: dict[str, dict[str, Any]] | None = None
        self._loading = threading.Lock()

    @property
    def _known(self) -> dict[str, dict[str, Any]]:
        with self._loading:
            if self._loaded is None:
                try:
                    self._loaded = dict(json.loads(self._path.read_bytes()) if self._path else {})
                except (OSError, ValueError, TypeError):  # it only saves time, and is written anew
                    self._loaded = {}
            return self._loaded

    def recall(self, path: str | Path, fact: str, find: Callable[[str], T]) -> T:
        stamp = stamp_of(path)
        entry = self._known.get(str(path), {})
        if entry.get("stamp") != stamp:
            entry = {"stamp": stamp}
        if fact not in entry:
            entry = self._known[str(path)] = entry | {fact: find(str(path))}
            self._changed = True
        value: T = entry[fact]
        return value

    def hash_of(self, path: str | Path) -> str:
        return self.recall(path, "hash", content_hash)

    def soundprints(self, path: str) -> dict[str, str]:
        """Of the turns in that file, by key."""
        return self.recall(path, SOUNDPRINTS, lambda _: {})

    def add_soundprints(self, path: str, found: Mapping[str, str]) -> None:
        if not found.items() <= (known := self.soundprints(path)).items():
            known |= found
            self._changed = True

    def save(self) -> None:
        if self._path and self._changed:
            self._changed = False
            write_json(self._path, self._known.copy())  # other threads may be adding to it

    def keep_only(self, paths: Iterable[str]) -> None:
        """Saves it with nothing but those files, and the files in those folders.

        No soundprint stays, as a file may hold several people's turns. The indexes have those that are still needed.
        """
        kept = set(paths)
        self._loaded = {path: facts for path, facts in self._known.items() if {path, os.path.dirname(path)} & kept}
        for facts in self._known.values():
            facts.pop(SOUNDPRINTS, None)
        self._changed = True
        self.save()


class Transcripts:
    """Like shards, its files are only ever added or deleted. With no folder, it is never saved."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.files = [
            path for path in sorted(folder.glob("*.json") if folder else ()) if TRANSCRIPTS_NAME.fullmatch(path.name)
        ]
        self.heard: dict[str, Transcript] = {}
        sound = 0
        for path in self.files:
            with contextlib.suppress(FileNotFoundError, ValueError, TypeError, KeyError):  # those clips are heard again
                content = json.loads(path.read_bytes())
                if content["checksum"] == digest(content["heard"]):
                    self.heard |= {key: (words, language) for key, (words, language) in content["heard"].items()}
                    sound += 1
        self.has_damage = sound < len(self.files)

    def add(self, heard: Mapping[str, Transcript]) -> None:
        if heard and self.folder:
            write_json(self.folder / f"{uuid.uuid4().hex}.json", {"checksum": digest(heard), "heard": heard})
        self.heard |= heard

    def among(self, texts: set[str]) -> dict[str, Transcript]:
        """Those that have no words, or the words of one of `texts`."""
        return {key: heard for key, heard in self.heard.items() if not heard[0] or heard[0] in texts}
