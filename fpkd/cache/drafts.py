"""A draft: the file that stands for an extraction from its start until it is finished.

It is an index of what the extraction means to publish, with no turns until the work has been planned. It keeps `fit`
from using an older index of the same name, and `fpkd cache prune` from deleting the work done so far.
"""

import re
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from fpkd.cache.index import Index
from fpkd.errors import FpkdError

NAME = re.compile(r"(?P<encoders>.+)\.(?P<modalities>[a-z+]+)\.[0-9a-f]{32}\.unfinished")


class Draft(NamedTuple):
    path: Path
    names: tuple[str, str]  # the dataset's and the encoders'
    modalities: frozenset[str]

    def refusal(self, has_older: bool) -> FpkdError:
        lines = [
            f"The extraction of {self.names[0]} with the {self.names[1]} encoders is unfinished.",
            f"If it is still running, wait for it. If not, this completes it:\n  {Index.read(self.path).command}",
            f"To give it up{' and use the one that finished earlier' if has_older else ''}, delete {self.path}",
        ]
        return FpkdError("\n".join(lines))


def new_draft(index_path: Path, modalities: Iterable[str]) -> Path:
    return index_path.with_suffix(f".{'+'.join(modalities)}.{uuid.uuid4().hex}.unfinished")


def find_drafts(extractions: Path) -> list[Draft]:
    return [
        Draft(path, (path.parent.name, name["encoders"]), frozenset(name["modalities"].split("+")))
        for path in sorted(extractions.glob("*/*.unfinished"))
        if (name := NAME.fullmatch(path.name))
    ]
