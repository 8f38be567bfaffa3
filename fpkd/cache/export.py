"""`fpkd cache export`: one extraction as a `.npz` file for other tools."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from fpkd.cache.files import published
from fpkd.cache.folder import DEFAULT_CACHE
from fpkd.cache.reading import open_cache
from fpkd.cache.turn import parse_modalities
from fpkd.errors import FpkdError


def cache_export(
    out: str | Path,
    *,
    cache: str | Path = DEFAULT_CACHE,
    dataset: str | Path | None = None,
    encoders: str | Path | None = None,
    modalities: str | Iterable[str] | None = None,
) -> dict[str, Any]:
    """Returns the file's name and each array's shape. No array needs `allow_pickle`."""
    path = Path(out).expanduser()
    if path.suffix != ".npz":
        raise FpkdError(f"The file to export to must end in .npz, and {path} does not.")
    if path.exists():
        raise FpkdError(f"{path} already exists. Delete it, or choose another name.")
    extraction = open_cache(cache, dataset=dataset, encoders=encoders)
    arrays: dict[str, Any] = {
        name: np.array([getattr(turn, name) or "" for turn in extraction.turns])
        for name in ("id", "dialogue", "speaker", "split")
    }
    arrays |= {"label": extraction.labels, "classes": np.array(extraction.classes, str)}
    for modality in parse_modalities(modalities) if modalities else extraction.modalities:
        arrays[modality], arrays[f"{modality}_mask"] = extraction.features(modality)
    with published(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)
    return {"file": str(path), "arrays": {name: list(array.shape) for name, array in arrays.items()}}
