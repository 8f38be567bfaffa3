"""`fpkd cache export`: one extraction as an .npz file, written a piece at a time."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fpkd.cache.folder import DEFAULT_CACHE
from fpkd.cache.reading import Extraction, open_cache
from fpkd.core.errors import FpkdError
from fpkd.core.files import published
from fpkd.core.modalities import Modality, parse_modalities

PIECE_BYTES = 16 * 2**20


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
    chosen = parse_modalities(modalities) if modalities else extraction.modalities
    for modality in chosen:
        extraction.column(modality)  # one that is not there is refused before the others are written
    arrays: dict[str, Any] = {
        name: np.array([getattr(turn, name) or "" for turn in extraction.turns])
        for name in ("id", "dialogue", "speaker", "split")
    }
    arrays |= {"label": extraction.labels, "classes": np.array(extraction.classes, str)}
    shapes = {name: list(array.shape) for name, array in arrays.items()}
    with published(path) as temporary:
        with temporary.open("wb") as file:
            np.savez(file, **arrays)
        with zipfile.ZipFile(temporary, "a") as archive:
            for modality in chosen:
                shapes |= _add(archive, extraction, modality, path.parent)
    return {"file": str(path), "arrays": shapes}


def _add(archive: zipfile.ZipFile, extraction: Extraction, modality: Modality, folder: Path) -> dict[str, list[int]]:
    """An archive takes one array at a time, so the mask waits in a file of its own in `folder`."""
    turns, first = np.arange(len(extraction.turns)), extraction.features(modality, np.arange(1))
    step = max(1, PIECE_BYTES // max(1, first.values.nbytes))
    with tempfile.TemporaryFile(dir=folder) as masks:
        mask_shape = _write_header(masks, first.mask, len(turns))
        with archive.open(f"{modality}.npy", "w", force_zip64=True) as file:
            shape = _write_header(file, first.values, len(turns))
            for start in range(0, len(turns), step):
                values, mask = extraction.features(modality, turns[start : start + step])
                file.write(values.ravel().data)
                masks.write(mask.ravel().data)
        masks.seek(0)
        with archive.open(f"{modality}_mask.npy", "w", force_zip64=True) as file:
            shutil.copyfileobj(masks, file)
    return {modality: shape, f"{modality}_mask": mask_shape}


def _write_header(file: IO[bytes], first: NDArray[Any], rows: int) -> list[int]:
    shape = (rows, *first.shape[1:])
    npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(first) | {"shape": shape})
    return list(shape)
