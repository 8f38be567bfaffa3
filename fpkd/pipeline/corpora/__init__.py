"""The readers, and which one a `--dataset` means."""

import os
from pathlib import Path

from fpkd.cache.index import manifest_name
from fpkd.cache.memo import FileMemo
from fpkd.errors import FpkdError, require_choice
from fpkd.pipeline.corpora import iemocap, meld
from fpkd.pipeline.corpora.corpus import Corpus
from fpkd.pipeline.corpora.manifest import read_manifest

USUAL_FOLDERS = {"iemocap": ("IEMOCAP_full_release", "IEMOCAP", "iemocap"), "meld": ("MELD.Raw", "MELD", "meld")}


def read_corpus(
    dataset: str | Path, *, root: str | Path | None, protocol: str | None, meld_clips: str, memo: FileMemo
) -> tuple[str, Corpus]:
    """The dataset's name, and its turns."""
    name = str(dataset).lower()
    require_choice("rule for MELD's clips", meld_clips, meld.CLIP_RULES)
    if name == "iemocap":
        require_choice("protocol for IEMOCAP", protocol := protocol or "6-class", iemocap.PROTOCOLS)
        return name, iemocap.read_iemocap(_release(name, root), protocol)
    if name == "meld":
        require_choice("protocol for MELD", protocol := protocol or "emotion", meld.PROTOCOLS)
        return name, meld.read_meld(_release(name, root), protocol, meld_clips, memo)

    path = Path(dataset).expanduser()
    if not path.is_file():
        found = "is a folder" if path.is_dir() else "is not a file" if path.exists() else "does not exist"
        raise FpkdError(f"--dataset takes iemocap, meld or a manifest file, and {path} {found}.")
    if protocol:
        raise FpkdError("--protocol is for iemocap and meld. A manifest's classes are those in its label column.")
    return manifest_name(path), read_manifest(path, _folder(root, "--root") if root else None, memo=memo)


def _release(name: str, root: str | Path | None) -> Path:
    variable = f"FPKD_{name.upper()}_ROOT"
    if root:
        return _folder(root, "--root")
    if os.environ.get(variable):
        return _folder(os.environ[variable], f"${variable}")
    for folder in (Path(parent, usual) for usual in USUAL_FOLDERS[name] for parent in (".", "data")):
        if folder.is_dir():
            return folder.resolve()
    raise FpkdError(
        f"Can't find {name.upper()}: there is no {USUAL_FOLDERS[name][0]} here or in data/. "
        f"Give its folder with --root, or set ${variable}."
    )


def _folder(path: str | Path, given_by: str) -> Path:
    folder = Path(path).expanduser()
    if not folder.is_dir():
        raise FpkdError(f"{given_by} names {folder}, which is not a folder.")
    return folder.resolve()
