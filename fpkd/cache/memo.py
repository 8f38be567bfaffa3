"""Facts about files, such as their content hashes, remembered so that an unchanged file is not read again."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from fpkd.cache.files import write_json

T = TypeVar("T")


class FileMemo:
    """With no path, it starts empty and is never saved."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._changed = False
        try:
            self._known: dict[str, dict[str, Any]] = json.loads(path.read_bytes()) if path else {}
        except (FileNotFoundError, ValueError):  # it only saves time, and is written anew
            self._known = {}

    def recall(self, path: str | Path, fact: str, find: Callable[[str], T]) -> T:
        status = os.stat(path)
        # The change time catches a replacement that kept the size and the modification time.
        stamp = f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"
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

    def save(self) -> None:
        if self._path and self._changed:
            self._changed = False
            write_json(self._path, self._known.copy())  # other threads may be adding to it

    def keep_only(self, paths: Iterable[str]) -> None:
        """Saves it with nothing but those files, and the files in those folders."""
        kept = set(paths)
        self._known = {path: facts for path, facts in self._known.items() if {path, os.path.dirname(path)} & kept}
        self._changed = True
        self.save()


def content_hash(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
