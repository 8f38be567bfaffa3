"""Features that were computed elsewhere: reading them from a table, an `.npz`, a folder or arrays, row by id."""

import contextlib
import functools
import itertools
import math
import os
import re
import textwrap
import zipfile
import zlib
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from fpkd.cache.index import Index, array_files, imported_hash
from fpkd.core.errors import FpkdError
from fpkd.core.features import Absent, Cause, Feature, measured
from fpkd.core.files import digest
from fpkd.core.labels import EMPTY_MARKS
from fpkd.core.log import Log, counted
from fpkd.core.machine import library_versions
from fpkd.core.modalities import IMPORTED, LAYOUTS, Modality, Origin, new_name
from fpkd.core.turns import Turn
from fpkd.pipeline.corpora.tables import Faults, cell_of, read_rows
from fpkd.pipeline.limits import MAX_IMPORTED_BYTES

# A path; `(ids, values)`; a mapping with `id` and `values`, as `np.load` gives; or each id's array.
Given = str | Path | tuple[ArrayLike, ArrayLike] | Mapping[Any, ArrayLike]
GivenByName = Mapping[str, Given | None] | Iterable[str]  # or as on the command line: NAME=FILE

DROP = "none"  # in place of a file, takes the modality out of the extraction
NO_NUMBER = EMPTY_MARKS | {"", "none", "--undefined--"}  # the last is Praat's
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
ROW_NUMBERS = re.compile(r"Unnamed: \d+")  # what pandas makes of its own index
LABELS = ("label", "emotion")
# What openSMILE's command and its Python package write in place of an id, each with its columns that are no features.
OPENSMILE = {"name": ("frameIndex", "frameTime", "class"), "file": ("start", "end")}


@dataclass(frozen=True)
class Imported:
    """One modality's rows, checked."""

    source: str  # for messages
    ids: list[str]
    values: NDArray[Any]  # [ids, ...], in float32, with NaN for an empty cell
    lines: Sequence[int]  # where each row stands, counted in `unit`
    unit: str
    columns: list[str] | None = None  # a table's
    file: dict[str, str] = field(default_factory=dict)  # its path and hash

    @property
    def origin(self) -> Origin:
        shape = self.values.shape[1:]
        facts = {"layout": LAYOUTS[len(shape)], "shape": list(shape), "columns": self.columns, "measures": True}
        fingerprint = {"modality": IMPORTED, "model": IMPORTED, "precision": "float32", **facts}
        return Origin(fingerprint, self.file | {"empty_cells": self.empty_cells}, library_versions("fpkd"))

    @functools.cached_property
    def empty_cells(self) -> int:
        """In the rows that have any number. The others are absent."""
        empty = np.isnan(self.values).reshape(-1, math.prod(self.values.shape[1:]))
        return int(empty[~empty.all(1)].sum())

    def match(self, turns: Sequence[Turn]) -> tuple[list[str | Absent], dict[str, Feature]]:
        """Each turn's key, and the features by key. The id is part of the key, as two turns may have equal numbers."""
        rows = dict(zip(self.ids, self.values, strict=True))
        entries: list[str | Absent] = []
        features = {}
        for turn in turns:
            result = measured(rows[turn.id]) if turn.id in rows else Absent(Cause.NOT_GIVEN)
            if isinstance(result, Feature):
                features[key := digest([turn.id, xxhash.xxh3_128_hexdigest(result.values.tobytes())])] = result
            entries.append(key if isinstance(result, Feature) else result)
        return entries, features

    def require_known_ids(self, turns: Sequence[Turn]) -> None:
        known, faults = {turn.id for turn in turns}, Faults(self.source, self.unit)
        for line, name in zip(self.lines, self.ids, strict=True):
            if name not in known:
                faults.add(line, "no turn has the id {!r}; the dataset's ids are like {!r}", name, turns[0].id)
        faults.raise_any()

    def only(self, ids: Container[str]) -> "Imported":
        kept = [place for place, name in enumerate(self.ids) if name in ids]
        return replace(
            self, ids=[self.ids[p] for p in kept], values=self.values[kept], lines=[self.lines[p] for p in kept]
        )

    def in_order_of(self, columns: list[str] | None) -> "Imported":
        """With its columns in that order, if it has the same ones."""
        if not (columns and self.columns and set(columns) == set(self.columns)):
            return self
        places = {column: place for place, column in enumerate(self.columns)}
        return replace(self, values=self.values[:, [places[column] for column in columns]], columns=columns)


def by_name(given: GivenByName | None) -> dict[Modality, Given | None]:
    pairs: list[tuple[str, Given | None]] = []
    if isinstance(given, Mapping):
        pairs += given.items()
    else:
        for option in [given] if isinstance(given, str | Path) else given or ():
            name, _, file = str(option).partition("=")
            if not file:
                raise FpkdError(f"--features takes NAME=FILE, such as prosody=egemaps.csv, not {str(option)!r}.")
            pairs.append((name, None if file == DROP else file))
    named = {new_name(name): source for name, source in pairs}
    if len(named) < len(pairs):
        raise FpkdError("--features gives one name twice. Give each file a name of its own.")
    return named


def read_imports(
    given: Mapping[Modality, Given | None],
    previous: Index | None,
    encoded: Container[Modality],
    turns: Sequence[Turn],
    log: Log,
) -> dict[Modality, Imported]:
    """Those that are given, and earlier ones whose file has changed or may have rows for new turns."""
    earlier = {m: c for m, c in (previous.imports if previous else {}).items() if m not in encoded and m not in given}
    changed = {modality: column.settings["file"] for modality, column in earlier.items() if column.file_has_changed()}
    imports = {m: read_imported(m, source) for m, source in {**changed, **given}.items() if source is not None}
    for modality, imported in imports.items():
        imported.require_known_ids(turns)
        shape = " x ".join(map(str, imported.values.shape[1:]))
        log.notice(
            f"Importing {modality} from {imported.source}: {counted(len(imported.ids), 'row')} of {shape} numbers."
        )
    if previous and earlier and not (ids := {turn.id for turn in turns}) <= {turn.id for turn in previous.turns}:
        files = {m: column.settings.get("file", "") for m, column in earlier.items() if m not in changed}
        again = {m: read_imported(m, file).only(ids) for m, file in files.items() if os.access(file, os.R_OK)}
        imports |= {modality: imported for modality, imported in again.items() if imported.ids}
    return imports


def read_imported(modality: Modality, given: Given) -> Imported:
    if not isinstance(given, str | Path):
        return _from_arrays(f"the {modality} features", given)
    path = Path(given).expanduser()
    if not (path.is_file() or path.is_dir()):
        raise FpkdError(f"--features {modality} names {path}, which is not a file or a folder.")
    if path.suffix.lower() == ".npy" and path.is_file():
        raise FpkdError(f"{path} has no ids. Save an .npz with `id` and `values`, or a folder of <id>.npy files.")
    read = _from_folder if path.is_dir() else _from_npz if path.suffix.lower() == ".npz" else _from_table
    file = {"file": str(path.resolve()), "content": imported_hash(path)}  # first, so that a later change is noticed
    return replace(read(path), file=file)


def _from_table(path: Path) -> Imported:
    faults = Faults(path)
    keys = ["id", *OPENSMILE]
    rows = read_rows(path, {key: key for key in keys}, keys, faults, whole=True)
    names = dict.fromkeys(itertools.chain.from_iterable(row for _, row in rows))
    key = next(key for key in keys if key in names)
    columns = [name for name in names if name not in (key, *OPENSMILE.get(key, ())) and not ROW_NUMBERS.fullmatch(name)]
    ids = [row.get(key, "") for _, row in rows]
    if key != "id":
        ids = [PureWindowsPath(cell).stem if key == "file" else cell.strip("'") for cell in ids]
    if labels := [name for name in columns if name.lower() in LABELS]:
        raise FpkdError(f"{path} has a column named {labels[0]}, from which a head would read its answer. Remove it.")
    table = [[row.get(column, "") for column in columns] for _, row in rows]
    # A comma is a decimal mark, unless the table also has points or every comma might separate thousands.
    commas = [cell for cells in table if "," in "".join(cells) for cell in cells if "," in cell]
    is_unclear = bool(commas) and (all(map(THOUSANDS.fullmatch, commas)) or any("." in "".join(c) for c in table))

    def number(cell: str, column: str, line: int) -> float:
        if NUMBER.fullmatch(cell := cell.replace("\u2212", "-")):
            if is_unclear and "," in cell:
                faults.add(
                    line, "the {} {!r} may have a thousands separator; write a decimal point alone", column, cell
                )
            return float(cell.replace(",", "."))
        if cell.lower() not in NO_NUMBER:
            faults.add(
                line, "the {} {!r} is not a number; mend it, or remove a column that is no feature", column, cell
            )
        return math.nan

    lines, values = [line for line, _ in rows], np.empty((len(rows), len(columns)))
    for place, (line, cells) in enumerate(zip(lines, table, strict=True)):
        try:
            if "_" in "".join(cells):  # which Python would take for a separator of digits
                raise ValueError
            values[place] = cells  # far quicker, and most rows hold nothing but plain numbers
        except ValueError:
            values[place] = [number(cell, column, line) for cell, column in zip(cells, columns, strict=True)]
    return _checked(Imported(str(path), ids, values, lines, "line", columns), faults)


def _from_npz(path: Path) -> Imported:
    with _reading_arrays(path), zipfile.ZipFile(path) as archive:
        _require_size(path, sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as arrays:
            if not {"id", "values"} <= set(arrays):
                found = textwrap.shorten(", ".join(arrays), 80, placeholder=" ...") or "none"
                raise FpkdError(f"{path} needs arrays named id and values, and has {found}.")
            given = arrays["id"], arrays["values"]
    return _from_arrays(str(path), given)


def _from_folder(folder: Path) -> Imported:
    if not (files := array_files(folder)):
        raise FpkdError(f"There is no <id>.npy file in {folder}.")
    _require_size(folder, sum(path.stat().st_size for path in files.values()))
    arrays = {}
    for name, path in files.items():
        with _reading_arrays(path), path.open("rb") as file:
            arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
    return _from_arrays(str(folder), (list(arrays), list(arrays.values())), "file")


@contextlib.contextmanager
def _reading_arrays(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise FpkdError(
                f"{path} holds Python objects, and fpkd unpickles nothing. Save the ids as np.array(ids, dtype=str), "
                "and the values as numbers, with one shape for every turn."
            ) from error
        raise FpkdError(f"Can't read {path} as NumPy arrays: {error}") from error


def _require_size(path: Path, size: int) -> None:
    if size > MAX_IMPORTED_BYTES:
        raise FpkdError(f"{path} holds {size / 1e9:,.1f} GB of arrays, and the limit is {MAX_IMPORTED_BYTES / 1e9:g}.")


def _from_arrays(source: str, given: Any, unit: str = "row") -> Imported:
    if isinstance(given, Mapping):
        given = (
            (given["id"], given["values"]) if {"id", "values"} <= set(given) else (list(given), list(given.values()))
        )
    if not (isinstance(given, tuple) and len(given) == 2 and np.ndim(given[0]) == 1):
        raise FpkdError(f"Can't use {source}: give a list of ids and their values, as (ids, values) or {{id: values}}.")
    ids = [cell_of(name.decode(errors="replace") if isinstance(name, bytes) else name) for name in given[0]]
    arrays = given[1] if isinstance(given[1], list | tuple) else np.atleast_1d(given[1])
    if len(ids) != len(arrays) or not ids:
        raise FpkdError(f"Can't use {source}: it has {counted(len(ids), 'id')} and {counted(len(arrays), 'row')}.")

    faults, rows = Faults(source, unit), {}
    for line, (name, array) in enumerate(zip(ids, arrays, strict=True), 1):
        try:
            rows[line] = _numbers(np.atleast_1d(array))
        except (TypeError, ValueError):
            faults.add(line, "the values of {!r} are not an array of numbers", name)
    faults.raise_any()
    ((usual, _),) = Counter(row.shape for row in rows.values()).most_common(1)
    for name, (line, row) in zip(ids, rows.items(), strict=True):
        if row.shape != usual:
            kind = "{!r} has the shape {}, and another has {}; if their lengths differ, average each over time"
            faults.add(line, kind, name, list(row.shape), list(usual))
    faults.raise_any()
    return _checked(Imported(source, ids, np.stack(list(rows.values())), list(rows), unit), faults)


def _numbers(array: NDArray[Any]) -> NDArray[Any]:
    """None counts as an empty cell."""
    if array.dtype.kind not in "biufO":
        raise TypeError
    return array.astype(float) if array.dtype.kind == "O" else array


def _checked(imported: Imported, faults: Faults) -> Imported:
    """In float32, whose range is enough for any unit."""
    shape = imported.values.shape[1:]
    if len(shape) not in LAYOUTS or not all(shape):
        raise FpkdError(
            f"Can't use {imported.source}: a turn's values have the shape {list(shape)}, and need to be [width], "
            "[layers, width] or [frames, regions, width]."
        )
    with np.errstate(over="ignore"):
        values = imported.values.astype(np.float32, copy=False)
    first: dict[str, int] = {}
    is_infinite = np.isinf(values).reshape(len(values), -1).any(1)
    for line, name, overflows in zip(imported.lines, imported.ids, is_infinite, strict=True):
        if not name:
            faults.add(line, "the id is empty")
        elif first.setdefault(name, line) != line:
            faults.add(line, "the id {!r} is also on {} {}; give each turn one row", name, faults.unit, first[name])
        if overflows:
            faults.add(line, "{!r} has a value that is infinite, or beyond 3e38; leave it empty", name)
    faults.raise_any()
    if np.isnan(values).all():
        raise FpkdError(f"Can't use {imported.source}: all its cells are empty.")
    return replace(imported, values=values)
