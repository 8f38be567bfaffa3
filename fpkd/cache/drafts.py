"""A draft: the file that stands for an extraction from its start until it is finished.

It is an index of what the extraction means to publish, with no turns until the work has been planned. It keeps `fit`
from using an older index of the same name, and `fpkd cache prune` from deleting the work done so far.
"""

import re
import uuid
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

from fpkd.cache.index import Column, Index
from fpkd.core.errors import FpkdError
from fpkd.core.modalities import Modality
from fpkd.core.turns import Turn

NAME = re.compile(r"(?P<encoders>.+)\.(?P<modalities>[a-z0-9_+-]+)\.[0-9a-f]{32}\.unfinished")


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


def find_drafts(extractions: Path) -> list[Draft]:
    return [
        Draft(path, (path.parent.name, name["encoders"]), frozenset(name["modalities"].split("+")))
        for path in sorted(extractions.glob("*/*.unfinished"))
        if (name := NAME.fullmatch(path.name))
    ]


class DraftWriter:
    """Keeps a draft while an extraction runs. It outlasts a kill, a signal, and any error once work has been stored."""

    def __init__(self, index_path: Path, index: Index, modalities: Collection[str]) -> None:
        """An `index` with no command, as for a check, gets no draft."""
        self._index = index
        self._path = index_path.with_suffix(f".{'+'.join(modalities)}.{uuid.uuid4().hex}.unfinished")
        self._has_stored: Callable[[], bool] = lambda: False
        # A draft of other modalities may be that of a job that runs beside this one.
        self._superseded = [
            draft.path
            for draft in find_drafts(index_path.parent.parent)
            if draft.names == (index.dataset, index.encoders) and draft.modalities.intersection(modalities)
        ]

    def __enter__(self) -> Self:
        if self._index.command:
            self._index.write(self._path)
        return self

    def plan(self, turns: list[Turn], columns: dict[Modality, Column], has_stored: Callable[[], bool]) -> None:
        self._has_stored = has_stored
        if self._index.command:
            replace(self._index, turns=turns, columns=columns).write(self._path)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._index.command:
            return
        if error is None:
            for path in (*self._superseded, self._path):
                path.unlink(missing_ok=True)
        elif isinstance(error, Exception) and not self._has_stored():
            self._path.unlink(missing_ok=True)
