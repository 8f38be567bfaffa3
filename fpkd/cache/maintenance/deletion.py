"""Deleting from the cache. Only files with the names that fpkd gives are touched, and none behind a link."""

from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fpkd.cache.folder import Cache
from fpkd.cache.index import Index
from fpkd.cache.memo import Transcript
from fpkd.cache.shards import MARK, DamagedShardError, read_contents, rewrite_shard, shards_in
from fpkd.cache.store import FINGERPRINT_FILE
from fpkd.core.files import PARTIAL


@dataclass
class Removal:
    """What goes from one folder of the cache."""

    files: int = 0  # deleted whole
    features: int = 0
    bytes: int = 0  # an estimate, where a shard loses only some of its rows


@dataclass
class Deletion:
    cache: Cache
    removals: dict[str, Removal] = field(default_factory=dict)  # by folder
    links: list[Path] = field(default_factory=list)  # what would have been changed, but for a link
    _files: list[Path] = field(default_factory=list)
    _thinned: dict[Path, set[str]] = field(default_factory=dict)  # the keys that each shard loses
    _transcripts: dict[str, Transcript] = field(default_factory=dict)  # written again, as the files that held them go

    def may_change(self, path: Path) -> bool:
        below = path.relative_to(self.cache.folder)
        if is_linked := any((self.cache.folder / part).is_symlink() for part in [below, *below.parents[:-1]]):
            self.links.append(path)
        return not is_linked

    def add_files(self, paths: Iterable[Path]) -> None:
        for path in paths:
            with suppress(FileNotFoundError):
                if path.is_file() and self.may_change(path):
                    self._add(path, whole=True)

    def add_shards(self, shards: Iterable[Path], wanted: Callable[[str], Container[str] | None]) -> None:
        """`wanted` gives the keys to keep in the store of that name, or None to keep nothing of it."""
        for path in shards:
            with suppress(FileNotFoundError):
                self._add_shard(path, wanted(path.parent.name))

    def add_transcripts(self, indexes: Iterable[Index]) -> None:
        """Whisper's words go unless a turn of `indexes` has them."""
        transcripts = self.cache.transcripts()
        kept = transcripts.among({turn.text for index in indexes for turn in index.turns})
        if len(kept) < len(transcripts.heard) or transcripts.has_damage:
            self.add_files(transcripts.files)
            self._transcripts = kept

    def run(self) -> None:
        for path in self._files:  # these first, to make room on a full disk
            path.unlink(missing_ok=True)
            if path.suffix == ".h5":
                path.with_suffix(MARK).unlink(missing_ok=True)
        self.cache.transcripts().add(self._transcripts)
        for path, keys in self._thinned.items():
            with suppress(FileNotFoundError):
                rewrite_shard(path, keys)
        for folder in {path.parent for path in self._files} - {self.cache.folder}:
            if folder.parent == self.cache.features and not shards_in(folder):
                (folder / FINGERPRINT_FILE).unlink(missing_ok=True)
            with suppress(OSError):  # unless it is empty
                folder.rmdir()

    def _add_shard(self, path: Path, wanted: Container[str] | None) -> None:
        try:
            keys, absent = read_contents(path)
        except DamagedShardError:  # nothing in it can be found again
            keys, absent = [], {}
        unwanted = {key for key in keys if wanted is None or key not in wanted}
        whole = wanted is None or (len(unwanted) == len(keys) and not absent)
        if (whole or unwanted) and self.may_change(path):
            self._add(path, whole=whole, share=1 if whole else len(unwanted) / len(keys)).features += len(unwanted)
            if not whole:
                self._thinned[path] = unwanted

    def _add(self, path: Path, *, whole: bool, share: float = 1) -> Removal:
        size = round(share * path.stat().st_size)
        removal = self.removals.setdefault(str(path.parent), Removal())
        removal.bytes += size
        if whole:
            removal.files += 1
            self._files.append(path)
        return removal


def partial_files(cache: Cache) -> list[Path]:
    """Those that a process is writing, or was when it was killed."""
    folders = [cache.folder, cache.folder / "transcripts", *cache.folder.glob("extractions/*"), *cache.stores()]
    return [path for folder in folders for path in folder.glob(".*.partial") if PARTIAL.fullmatch(path.name)]


def read_indexes(cache: Cache) -> dict[Path, Index]:
    """The drafts and then the finished ones, so that an extraction that finishes meanwhile is not missed."""
    indexes = {}
    for draft in cache.drafts():
        with suppress(FileNotFoundError):
            indexes[draft.path] = Index.read(draft.path)
    return indexes | {path: Index.read(path) for path in (cache.index_path(*names) for names in cache.extractions())}
