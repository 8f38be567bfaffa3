"""The readers, and which one a `--dataset` means."""

import os
import pkgutil
from pathlib import Path

from fpkd.cache.index import manifest_name
from fpkd.cache.memo import FileMemo
from fpkd.core.errors import FpkdError, require_choice
from fpkd.pipeline.corpora.columns import ColumnMap
from fpkd.pipeline.corpora.corpus import Corpus, Release, Request
from fpkd.pipeline.corpora.manifest import read_manifest
from fpkd.pipeline.corpora.meld import CLIP_RULES

CORPORA = {
    "iemocap": "fpkd.pipeline.corpora.iemocap:RELEASE",
    "meld": "fpkd.pipeline.corpora.meld:RELEASE",
}


def read_corpus(
    dataset: str | Path,
    *,
    root: str | Path | None,
    protocol: str | None,
    meld_clips: str,
    memo: FileMemo,
    columns: ColumnMap | None = None,
) -> tuple[str, Corpus]:
    """The dataset's name, and its turns."""
    name = str(dataset).lower()
    require_choice("rule for MELD's clips", meld_clips, CLIP_RULES)
    if name in CORPORA:
        if columns:
            raise FpkdError(f"--column is for manifests, and {name.upper()} has a reader of its own.")
        release: Release = pkgutil.resolve_name(CORPORA[name])
        require_choice(f"protocol for {name.upper()}", protocol := protocol or release.protocols[0], release.protocols)
        return name, release.read(Request(_root(name, release, root), protocol, meld_clips, memo))

    path = Path(dataset).expanduser()
    if not (path.is_file() or path.is_dir()):
        found = "is not a file" if path.exists() else "does not exist"
        raise FpkdError(
            f"--dataset takes {', '.join(CORPORA)} or a manifest file, and {path} {found}. "
            "An annotation file, a transcript or a folder will do too."
        )
    if protocol:
        raise FpkdError(f"--protocol is for {' and '.join(CORPORA)}. A manifest's classes are in its label column.")
    base = _folder(root, "--root") if root else None
    return manifest_name(path), read_manifest(path, base, columns=columns, needs_inputs=False, memo=memo)


def _root(name: str, release: Release, root: str | Path | None) -> Path:
    variable = f"FPKD_{name.upper()}_ROOT"
    if root:
        return _folder(root, "--root")
    if os.environ.get(variable):
        return _folder(os.environ[variable], f"${variable}")
    for folder in (Path(parent, usual) for usual in release.folders for parent in (".", "data")):
        if folder.is_dir():
            return folder.resolve()
    raise FpkdError(
        f"Can't find {name.upper()}: there is no {release.folders[0]} here or in data/. "
        f"Give its folder with --root, or set ${variable}."
    )


def _folder(path: str | Path, given_by: str) -> Path:
    folder = Path(path).expanduser()
    if not folder.is_dir():
        raise FpkdError(f"{given_by} names {folder}, which is not a folder.")
    return folder.resolve()
