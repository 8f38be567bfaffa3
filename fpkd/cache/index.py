"""An extraction's index: its turns in order, and the key of each feature."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from fpkd.cache.features import Absent
from fpkd.cache.files import published
from fpkd.cache.memo import content_hash
from fpkd.cache.turn import Modality, Turn
from fpkd.errors import FpkdError


@dataclass(frozen=True)
class Source:
    """Where the turns came from, and what bears on comparing their scores with published ones."""

    kind: Literal["iemocap", "meld", "manifest"]
    path: str
    classes: list[str]
    protocol: str | None = None
    group_by: str | None = None  # the column that the corpus's own folds follow
    deviations: list[str] = field(default_factory=list)  # from the benchmark's turns
    choices: dict[str, str] = field(default_factory=dict)  # made where published work differs
    content: str | None = None  # a manifest's hash


@dataclass(frozen=True)
class Column:
    """One modality of every turn."""

    fingerprint: dict[str, Any]
    settings: dict[str, Any]  # the encoder's, as a TOML file gives them
    versions: dict[str, str]  # of the libraries that extraction ran with
    entries: list[str | Absent]  # a key into the fingerprint's store, or why there is none

    @property
    def keys(self) -> list[str | None]:
        return [entry if isinstance(entry, str) else None for entry in self.entries]

    @property
    def causes(self) -> dict[str, int]:
        return dict(Counter(str(entry.cause) for entry in self.entries if isinstance(entry, Absent)).most_common())


@dataclass(frozen=True)
class Index:
    dataset: str
    encoders: str
    source: Source
    turns: list[Turn]
    columns: dict[Modality, Column]

    def require_current(self) -> None:
        """Refuses labels and splits that the manifest no longer has, if the manifest is still at hand."""
        path = Path(self.source.path)
        if self.source.content and os.access(path, os.R_OK) and content_hash(path) != self.source.content:
            raise FpkdError(
                f"{path} has changed since {self.dataset} was extracted.\n"
                "Run `fpkd extract` on it again, which recomputes only what changed."
            )

    def write(self, path: Path) -> None:
        with published(path) as temporary:
            temporary.write_bytes(TypeAdapter(Index).dump_json(self, exclude_defaults=True))

    @staticmethod
    def read(path: Path) -> "Index":
        try:
            return TypeAdapter(Index).validate_json(path.read_bytes())
        except ValidationError as error:
            raise FpkdError(
                f"The index {path} is damaged: {error.errors()[0]['msg']}.\n"
                "Delete it and run `fpkd extract` again, which will reuse the features."
            ) from error


def plain_name(name: str) -> str:
    """A dataset's or encoders' name as it is safe to use for a file."""
    return re.sub(r"[^\w.]+", "-", name).strip("-.") or "unnamed"


def manifest_name(path: Path) -> str:
    """`calls/manifest.csv` is known as `calls-manifest`."""
    return plain_name(f"{path.parent.resolve().name}-{path.stem}")
