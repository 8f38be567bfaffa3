"""An extraction's index: its turns in order, and the key of each feature."""

import os
import re
from collections import Counter
from collections.abc import Collection, Container
from dataclasses import dataclass, field
from pathlib import Path

import xxhash
from pydantic import TypeAdapter, ValidationError

from fpkd.core.copies import Content, contents_of
from fpkd.core.errors import FpkdError
from fpkd.core.features import Absent
from fpkd.core.files import content_hash, digest, published
from fpkd.core.modalities import IMPORTED, Modality, Origin
from fpkd.core.turns import Turn

SEALED = re.compile(rb'\{"checksum":"(?P<checksum>[0-9a-f]{32})",')  # of the file without this member
TEXT_ENDINGS = (".ass", ".eaf", ".json", ".lab", ".sbv", ".srt", ".ssa", ".textgrid", ".txt", ".vtt")
OWN_MARKS = ("fpkd-cache.json", "run.json")  # a folder with one of these in it is a cache or a run


class DamagedIndexError(FpkdError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(
            f"The index {path} is damaged: {reason}.\nRun `fpkd extract` again, which will reuse the features."
        )


@dataclass(frozen=True)
class Source:
    """Where the turns came from, and what bears on comparing their scores with published ones."""

    kind: str  # "manifest", or the name of a corpus
    path: str
    classes: list[str]
    protocol: str | None = None
    group_by: str | None = None  # the column that the corpus's own folds follow
    deviations: list[str] = field(default_factory=list)  # from the benchmark's turns
    choices: dict[str, str] = field(default_factory=dict)  # made where published work differs
    content: str | None = None  # a manifest's hash
    transcriber: str | None = None  # the Whisper that filled its empty text
    endings: list[str] = field(default_factory=list)  # where the manifest is a folder: of the files in its hash


@dataclass(frozen=True)
class Column(Origin):
    """One modality of every turn."""

    entries: list[str | Absent]  # a key into the fingerprint's store, or why there is none

    @property
    def keys(self) -> list[str | None]:
        return [entry if isinstance(entry, str) else None for entry in self.entries]

    @property
    def causes(self) -> dict[str, int]:
        return dict(Counter(str(entry.cause) for entry in self.entries if isinstance(entry, Absent)).most_common())

    def lost(self, stored: Container[str]) -> list[str]:
        return [entry for entry in self.entries if isinstance(entry, str) and entry not in stored]

    def file_has_changed(self) -> bool:
        """Of imported features. False where their file is not at hand."""
        path = self.settings.get("file", "")
        return os.access(path, os.R_OK) and imported_hash(Path(path)) != self.settings["content"]


@dataclass(frozen=True)
class Index:
    dataset: str
    encoders: str
    source: Source
    turns: list[Turn]
    columns: dict[Modality, Column]
    command: str | None = None  # in a draft, what completes it

    def manifest_has_changed(self) -> bool:
        """False where there is no manifest at hand."""
        source = self.source
        return bool(source.content) and source_hash(Path(source.path), source.endings) not in (None, source.content)

    def require_current(self, modalities: Container[Modality]) -> None:
        """Refuses labels, splits and imported features that their files no longer have, if those are at hand."""
        changed = [self.source.path] if self.manifest_has_changed() else []
        changed += [c.settings["file"] for m, c in self.columns.items() if m in modalities and c.file_has_changed()]
        if changed:
            raise FpkdError(
                f"{changed[0]} has changed since {self.dataset} was extracted.\n"
                "Run `fpkd extract` again, which recomputes only what changed."
            )

    @property
    def imports(self) -> dict[Modality, Column]:
        return {modality: column for modality, column in self.columns.items() if column.input == IMPORTED}

    def contents(self) -> list[Content]:
        """What tells each turn in any extraction, whatever its id and its place."""
        order = ("audio", "video", "text", IMPORTED)
        columns = [column.keys for column in sorted(self.columns.values(), key=lambda c: order.index(c.input))]
        return contents_of(self.turns, (next(filter(None, keys), "") for keys in zip(*columns, strict=True)))

    def write(self, path: Path) -> str:
        """Returns the hash of the file."""
        content = TypeAdapter(Index).dump_json(self, exclude_defaults=True)
        content = b'{"checksum":"%s",' % xxhash.xxh3_128_hexdigest(content).encode() + content[1:]
        with published(path) as temporary:
            temporary.write_bytes(content)
        return xxhash.xxh3_128_hexdigest(content)

    @staticmethod
    def read(path: Path) -> "Index":
        content = path.read_bytes()
        seal = SEALED.match(content)
        if not seal or seal["checksum"].decode() != xxhash.xxh3_128_hexdigest(b"{" + content[seal.end() :]):
            raise DamagedIndexError(path, "its checksum is wrong")
        try:
            return TypeAdapter(Index).validate_json(content)
        except ValidationError as error:
            raise DamagedIndexError(path, error.errors()[0]["msg"]) from error


def plain_name(name: str) -> str:
    """A dataset's or encoders' name as it is safe to use for a file."""
    return re.sub(r"[^\w.]+", "-", name).strip("-.") or "unnamed"


def manifest_name(path: Path) -> str:
    """`calls/manifest.csv` is known as `calls-manifest`, and a folder by its own name."""
    if path.is_dir():
        return plain_name(path.resolve().name)
    return plain_name(f"{path.parent.resolve().name}-{path.stem}")


def files_below(folder: Path, endings: Collection[str]) -> list[Path]:
    """In order of name, without hidden files and fpkd's own folders. A linked folder is entered once."""
    found: list[Path] = []
    seen: set[str] = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        is_own = parent != str(folder) and any(name in names for name in OWN_MARKS)
        if is_own or (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        found += [Path(parent, n) for n in sorted(names) if n[0] != "." and os.path.splitext(n)[1].lower() in endings]
    return found


def source_hash(path: Path, endings: Collection[str]) -> str | None:
    """Of a manifest, or of a folder's files with those endings. Media count by name and size. None if not at hand."""

    def stamp(file: Path) -> str | int | None:
        if not (os.path.isfile(file) and os.access(file, os.R_OK)):
            return None
        return content_hash(file) if file.suffix.lower() in TEXT_ENDINGS else file.stat().st_size

    if not os.access(path, os.R_OK):
        return None
    if not path.is_dir():
        return content_hash(path)
    files = {file.relative_to(path).as_posix(): stamp(file) for file in files_below(path, endings)}
    return digest(files) if files else None


def array_files(folder: Path) -> dict[str, Path]:
    """The files of a folder of imported features, by the id that each is named for."""
    found = {path.relative_to(folder).with_suffix("").as_posix(): path for path in sorted(folder.rglob("*.npy"))}
    return {name: path for name, path in found.items() if not path.name.startswith(".") and path.is_file()}


def imported_hash(path: Path) -> str:
    if path.is_dir():
        return digest({name: content_hash(file) for name, file in array_files(path).items()})
    return content_hash(path)
