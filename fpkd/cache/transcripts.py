"""The words that Whisper heard in clips, kept so that no clip is transcribed twice."""

import contextlib
import json
import re
import uuid
from collections.abc import Mapping
from pathlib import Path

from fpkd.cache.features import digest
from fpkd.cache.files import write_json

NAME = re.compile(r"[0-9a-f]{32}\.json")

Heard = tuple[str, str]  # the words and their language, both empty where there was no speech


class Transcripts:
    """Like shards, its files are only ever added or deleted."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files = [path for path in sorted(folder.glob("*.json")) if NAME.fullmatch(path.name)]
        self.heard: dict[str, Heard] = {}
        sound = 0
        for path in self.files:
            with contextlib.suppress(FileNotFoundError, ValueError, TypeError, KeyError):  # those clips are heard again
                content = json.loads(path.read_bytes())
                if content["checksum"] == digest(content["heard"]):
                    self.heard |= {key: (words, language) for key, (words, language) in content["heard"].items()}
                    sound += 1
        self.has_damage = sound < len(self.files)

    def add(self, heard: Mapping[str, Heard]) -> None:
        if heard:
            write_json(self.folder / f"{uuid.uuid4().hex}.json", {"checksum": digest(heard), "heard": heard})
            self.heard |= heard

    def among(self, texts: set[str]) -> dict[str, Heard]:
        """Those that have no words, or the words of one of `texts`."""
        return {key: heard for key, heard in self.heard.items() if not heard[0] or heard[0] in texts}
