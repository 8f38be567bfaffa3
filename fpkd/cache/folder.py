"""The cache's folder: what lies where, and which extraction a name means."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fpkd.cache.drafts import Draft, find_drafts
from fpkd.cache.index import Index, manifest_name, plain_name
from fpkd.cache.memo import FileMemo, Transcripts
from fpkd.cache.shards import MARK, mend_shard, shards_in
from fpkd.cache.store import Fingerprint, Store
from fpkd.core.errors import FpkdError
from fpkd.core.files import write_json
from fpkd.core.modalities import IMPORTED, Modality
from fpkd.core.turns import INPUTS

DEFAULT_CACHE = Path("fpkd-cache")
MARKER = "fpkd-cache.json"
FORMAT_VERSION = 2  # format 1 is the same, with no modalities but the presets' three
STORE_NAME = re.compile(rf"({'|'.join([*INPUTS, IMPORTED])})-[0-9a-f]{{16}}")


class Cache:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self.features = self.folder / "features"
        self._marker = self.folder / MARKER
        self.format = 1
        if self._marker.exists():
            try:
                self.format = int(json.loads(self._marker.read_bytes())["format"])
            except (ValueError, KeyError, TypeError) as error:
                raise FpkdError(f'{self._marker} is damaged. It should read {{"format": {FORMAT_VERSION}}}.') from error
            if self.format > FORMAT_VERSION:
                raise FpkdError(
                    f"The cache {self.folder} has format {self.format}, and this release of fpkd reads up to "
                    f"{FORMAT_VERSION}. Upgrade fpkd, or choose another folder with --cache."
                )

    def create(self, modalities: Iterable[Modality] = ()) -> None:
        """Marks it with the oldest format that can hold those modalities."""
        needed = FORMAT_VERSION if set(modalities).difference(INPUTS) else 1
        if not self._marker.exists() or needed > self.format:
            is_new, self.format = not self.folder.exists(), needed
            write_json(self._marker, {"format": needed})
            if is_new:  # the index holds transcripts, which a stray `git add` should not publish
                (self.folder / ".gitignore").write_text("*\n")

    def memo(self) -> FileMemo:
        return FileMemo(self.folder / "file-memo.json")

    def transcripts(self) -> Transcripts:
        return Transcripts(self.folder / "transcripts")

    def store(self, fingerprint: Fingerprint) -> Store:
        return Store(self.features, fingerprint)

    def stores(self) -> list[Path]:
        return sorted(path for path in self.features.glob("*") if STORE_NAME.fullmatch(path.name))

    def shards(self) -> list[Path]:
        return [shard for store in self.stores() for shard in shards_in(store)]

    def marked(self) -> set[Path]:
        """The shards that a reader found damaged."""
        return {mark.with_suffix(".h5") for mark in self.features.glob(f"*/*{MARK}")}

    def mend(self) -> list[Path]:
        """Replaces the marked shards by what can be saved of them, and returns those."""
        marked = self.marked()
        return [shard for shard in self.shards() if shard in marked and mend_shard(shard)] if marked else []

    def absence_list(self, dataset: str, encoders: str, *, check: bool) -> Path:
        return self.index_path(dataset, encoders).with_suffix(".check.csv" if check else ".masked.csv")

    def absence_lists(self) -> list[Path]:
        return [path for kind in ("check", "masked") for path in self.folder.glob(f"extractions/*/*.{kind}.csv")]

    def receipt(self, dataset: str, encoders: str) -> Path:
        return self.index_path(dataset, encoders).with_suffix(".receipt")

    def receipts(self) -> list[Path]:
        return list(self.folder.glob("extractions/*/*.receipt"))

    def drafts(self) -> list[Draft]:
        return find_drafts(self.folder / "extractions")

    def unfinished(self) -> list[str]:
        """The options that name each extraction that has a draft."""
        return sorted({_options(*draft.names) for draft in self.drafts()})

    def index_path(self, dataset: str, encoders: str) -> Path:
        return self.folder / "extractions" / dataset / f"{encoders}.json"

    def extractions(self) -> list[tuple[str, str]]:
        """The dataset's and the encoders' name of each that has been finished."""
        if not self._marker.exists():
            raise FpkdError(f"There is no cache at {self.folder}. Run `fpkd extract` first, or give --cache.")
        return sorted((path.parent.name, path.stem) for path in self.folder.glob("extractions/*/[!.]*.json"))

    def matching(self, dataset: str | Path | None, encoders: str | Path | None) -> list[tuple[str, str]]:
        """Either name may also be the file that it was taken from. Unfinished extractions match too."""
        matches = sorted({*(draft.names for draft in self.drafts()), *self.extractions()})
        if dataset is not None:
            names = (plain_name(str(dataset)), manifest_name(Path(dataset)))
            exact = [match for match in matches if match[0] in names]
            matches = exact or [match for match in matches if f"{match[0]}-".lower().startswith(f"{names[0]}-".lower())]
        if encoders is not None:
            names = (plain_name(str(encoders)), plain_name(Path(encoders).name.removesuffix(".toml")))
            matches = [match for match in matches if match[1] in names]
        return matches

    def find(self, dataset: str | Path | None = None, encoders: str | Path | None = None) -> Index:
        """The only extraction that matches, unless it is unfinished."""
        known, matches = self.matching(None, None), self.matching(dataset, encoders)
        if not known:
            raise FpkdError(f"The cache {self.folder} has no extraction. Run `fpkd extract` first.")
        if len(matches) != 1:
            problem = "Several extractions match" if matches else "No extraction matches"
            options = "".join(f"\n  {_options(*names)}" for names in matches or known)
            raise FpkdError(f"{problem} in {self.folder}. Choose one:{options}")
        path = self.index_path(*matches[0])
        for draft in self.drafts():
            if draft.names == matches[0]:
                with suppress(FileNotFoundError):  # it has just finished
                    raise draft.refusal(has_older=path.exists())
        return Index.read(path)


def _options(dataset: str, encoders: str) -> str:
    return f"--dataset {dataset} --encoders {encoders}"


def is_cache(folder: Path) -> bool:
    return (folder / MARKER).exists()
