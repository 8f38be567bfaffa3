"""What every reader returns, and how the readers of a release find its folders."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from fpkd.cache.index import Source
from fpkd.cache.turn import Modality, Turn


@dataclass(frozen=True)
class Corpus:
    source: Source
    turns: list[Turn]
    lacks: dict[Modality, str] = field(default_factory=dict)  # what the release has and this copy does not, and why
    notices: list[str] = field(default_factory=list)  # for the user, before any model loads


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
