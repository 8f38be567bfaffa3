"""What every reader returns, and how the readers of a release find its folders."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fpkd.cache.index import Source
from fpkd.cache.memo import FileMemo
from fpkd.core.turns import Turn


@dataclass(frozen=True)
class Corpus:
    source: Source
    turns: list[Turn]
    absent: dict[str, str] = field(default_factory=dict)  # the inputs that this copy of the release is without, and why
    notices: list[str] = field(default_factory=list)  # for the user, before any model loads


@dataclass(frozen=True)
class Request:
    """What the user asked a corpus's reader for."""

    root: Path
    protocol: str
    clips: str  # --meld-clips
    memo: FileMemo  # for facts about media files that are slow to find


@dataclass(frozen=True)
class Release:
    """A published corpus. Its module has one, named RELEASE."""

    read: Callable[[Request], Corpus]
    protocols: Sequence[str]  # the first is the default
    folders: Sequence[str]  # the names under which its root is looked for


def folders_below(root: Path, depth: int) -> list[Path]:
    """`root` and its sub-folders, the shallowest first, without those that archivers leave behind."""
    found = level = [root]
    for _ in range(depth):
        level = [
            Path(entry.path)
            for folder in level
            if os.access(folder, os.R_OK | os.X_OK)
            for entry in sorted(os.scandir(folder), key=lambda entry: entry.name)
            if entry.is_dir() and not entry.name.startswith((".", "__MACOSX"))
        ]
        found = found + level
    return found


def in_any_case(folder: Path, *parts: str) -> Path:
    """`folder/parts...` as it is spelt on disk, or as given where it is not there."""
    for part in parts:
        spellings = [] if (folder / part).exists() or not folder.is_dir() else os.listdir(folder)
        folder /= next((name for name in spellings if name.lower() == part.lower()), part)
    return folder
