"""The cache's folder: what lies where, and which extraction a name means."""

import json
from pathlib import Path

from fpkd.cache.files import write_json
from fpkd.cache.index import Index, manifest_name, plain_name
from fpkd.cache.memo import FileMemo
from fpkd.cache.store import Fingerprint, Store
from fpkd.errors import FpkdError

DEFAULT_CACHE = Path("fpkd-cache")
FORMAT_VERSION = 1


class Cache:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self.features = self.folder / "features"
        self._marker = self.folder / "fpkd-cache.json"
        if self._marker.exists():
            try:
                version = int(json.loads(self._marker.read_bytes())["format"])
            except (ValueError, KeyError, TypeError) as error:
                raise FpkdError(f'{self._marker} is damaged. It should read {{"format": {FORMAT_VERSION}}}.') from error
            if version > FORMAT_VERSION:
                raise FpkdError(
                    f"The cache {self.folder} has format {version}, and this release of fpkd reads up to "
                    f"{FORMAT_VERSION}. Upgrade fpkd, or choose another folder with --cache."
                )

    def create(self) -> None:
        if not self._marker.exists():
            is_new = not self.folder.exists()
            write_json(self._marker, {"format": FORMAT_VERSION})
            if is_new:  # the index holds transcripts, which a stray `git add` should not publish
                (self.folder / ".gitignore").write_text("*\n")

    def memo(self) -> FileMemo:
        return FileMemo(self.folder / "file-memo.json")

    def store(self, fingerprint: Fingerprint) -> Store:
        return Store(self.features, fingerprint)

    def index_path(self, dataset: str, encoders: str) -> Path:
        return self.folder / "extractions" / dataset / f"{encoders}.json"

    def extractions(self) -> list[tuple[str, str]]:
        """The dataset's and the encoders' name of each."""
        if not self._marker.exists():
            raise FpkdError(f"There is no cache at {self.folder}. Run `fpkd extract` first, or give --cache.")
        return sorted((path.parent.name, path.stem) for path in self.folder.glob("extractions/*/[!.]*.json"))

    def matching(self, dataset: str | Path | None, encoders: str | Path | None) -> list[tuple[str, str]]:
        """Either name may also be the file that it was taken from."""
        matches = self.extractions()
        if dataset is not None:
            names = (plain_name(str(dataset)), manifest_name(Path(dataset)))
            exact = [match for match in matches if match[0] in names]
            matches = exact or [match for match in matches if f"{match[0]}-".lower().startswith(f"{names[0]}-".lower())]
        if encoders is not None:
            names = (plain_name(str(encoders)), plain_name(Path(encoders).name.removesuffix(".toml")))
            matches = [match for match in matches if match[1] in names]
        return matches

    def find(self, dataset: str | Path | None = None, encoders: str | Path | None = None) -> Index:
        """The only extraction that matches."""
        known, matches = self.extractions(), self.matching(dataset, encoders)
        if not known:
            raise FpkdError(f"The cache {self.folder} has no finished extraction. Run `fpkd extract`; it resumes.")
        if len(matches) != 1:
            problem = "Several extractions match" if matches else "No extraction matches"
            options = "".join(f"\n  --dataset {name} --encoders {preset}" for name, preset in matches or known)
            raise FpkdError(f"{problem} in {self.folder}. Choose one:{options}")
        return Index.read(self.index_path(*matches[0]))
