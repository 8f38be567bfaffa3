"""The columns that are to be predicted, and the label map, which merges, renames and ignores what they hold."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fpkd.cache.index import Index
from fpkd.core.errors import FpkdError, choices, require_choice
from fpkd.core.labels import label_number
from fpkd.core.turns import Indices, Turn

IGNORE = "ignore"
LABEL = "label"

Truth = NDArray[np.float32]  # [turns, names], with NaN where it is not known; for a class or a tag, 1 or 0


class Labels(NamedTuple):
    names: list[str]  # of the classes, the tags or the scores
    truth: Truth

    @property
    def is_labelled(self) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(self.truth).all(1))


@dataclass(frozen=True)
class Columns:
    """The target's cells, by column and turn."""

    turns: Sequence[Turn]
    cells: dict[str, list[str]]
    classes: list[str] | None  # the corpus's own, where the target is just its label
    knows_missing: bool = False  # whether the user has said which cells stand for no value

    @classmethod
    def of(cls, index: Index, target: Sequence[str] | None, missing: Sequence[str] = ()) -> Self:
        turns = index.turns
        headers = list(dict.fromkeys(column for turn in turns for column in turn.extra))
        own_names = (LABEL, index.source.protocol if index.source.kind == "meld" else "emotion")
        whole = [
            h.lower() for h in headers if "," in h and parse_names(h) == tuple(target or ())
        ]  # a name with a comma
        cells, is_label = {}, False
        for name in whole or target or [LABEL]:
            if name.startswith("predicted_") and "modalities" in headers:
                raise FpkdError(f"{name} holds fpkd's own predictions. If you have checked them, rename the column.")
            if spellings := [header for header in headers if header.lower() == name]:
                cells[name] = [next(filter(None, map(turn.extra.get, spellings)), "") for turn in turns]
            elif is_label := name in own_names:
                cells[name] = [turn.label_cell or turn.label or "" for turn in turns]
            else:
                advice = "\nIf the corpus has it, run `fpkd extract` again, which will reuse the features."
                raise FpkdError(
                    f"{index.dataset} has no column {name!r} to predict. {choices(name, [LABEL, *headers])}"
                    + (advice if index.source.protocol else "")
                )
        if missing:
            codes = {*missing, *map(label_number, missing)} - {None}
            blank = {c for own in cells.values() for c in set(own) if c.lower() in codes or label_number(c) in codes}
            cells = {name: ["" if cell in blank else cell for cell in own] for name, own in cells.items()}
        is_own = is_label and len(cells) == 1 and not missing
        return cls(turns, cells, index.source.classes if is_own else None, bool(missing))

    def fault(self, column: str, cell: str, problem: str) -> FpkdError:
        turn = self.turns[self.cells[column].index(cell)]
        return FpkdError(f"The turn {turn.id} has {cell[:80]!r} in the column {column}, {problem}")


def parse_names(given: Any) -> Any:
    """From `"valence,arousal"` or a list. Columns and labels are in lower case."""
    if not isinstance(given, str | list | tuple):
        return given
    parts = given.split(",") if isinstance(given, str) else map(str, given)
    return tuple(dict.fromkeys(part.strip().lower() for part in parts if part.strip()))


def parse_pairs(given: str, example: str) -> list[list[str]]:
    pairs = [[side.strip().lower() for side in part.split("=")] for part in given.split(",") if part.strip()]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"{given!r} should read like {example}")
    return pairs


def parse_label_map(given: Any) -> Any:
    """From `"excitement=happiness,fear=ignore"`, a mapping, or several. One dataset's own map is `"calls:glad=joy"`
    or `{"calls": {"glad": "joy"}}`, and its keys become `calls:glad`."""
    if not isinstance(given, str | Mapping | list | tuple):
        return given
    mapping: dict[str, str] = {}
    for old, new in ((old.strip().lower(), new.strip().lower() or IGNORE) for old, new in _map_pairs(given)):
        if mapping.setdefault(old, new) != new:
            raise ValueError(f"it maps {old!r} twice")
    return mapping


def _map_pairs(given: Any) -> list[tuple[str, str]]:
    pairs, scope = [], ""
    if isinstance(given, list | tuple):
        return [pair for part in given for pair in _map_pairs(part)]
    if isinstance(given, Mapping):
        for old, new in given.items():
            is_nested = isinstance(new, Mapping)
            pairs += [(f"{old}:{a}", b) for a, b in _map_pairs(new)] if is_nested else [(str(old), str(new or ""))]
        return pairs
    for old, new in parse_pairs(str(given), f"excitement=happiness,fear={IGNORE}"):
        dataset, colon, name = old.partition(":")
        scope, old = (f"{dataset.strip()}:", name.strip()) if colon else (scope, old)
        pairs.append((scope + old, new))
    return pairs


def check_label_map(mapping: Mapping[str, str], names: Collection[str], own: Mapping[str, Collection[str]]) -> None:
    """`own` has each dataset's names."""
    by_dataset = {dataset.lower(): found for dataset, found in own.items()}
    for key in (key for key in mapping if key not in names):
        dataset, colon, name = key.partition(":")
        if colon:
            require_choice("dataset in the label map", dataset, by_dataset)
            require_choice(f"class of {dataset} in the label map", name, by_dataset[dataset])
        elif label_number(key) is not None and all(label_number(name) is None for name in names):
            raise FpkdError(f"The label map has the number {key}. To sort scores into classes, add --task classes.")
        else:
            require_choice("class in the label map", key, names)


def mapped(name: str, mapping: Mapping[str, str], dataset: str = "") -> str | None:
    new = mapping.get(f"{dataset.lower()}:{name}", mapping.get(name))
    return name if new is None else None if new == IGNORE else new


def relabel(
    labels: Labels, has: NDArray[np.bool_], mapping: Mapping[str, str], datasets: Mapping[str, Indices]
) -> tuple[Labels, dict[str, int]]:
    """With the number of turns that had each ignored name. `has` says which names each turn has."""
    columns: dict[str, Truth] = {}
    left_out = Counter[str]()
    for place, old in enumerate(labels.names):
        having = {dataset: rows for dataset, rows in datasets.items() if has[rows, place].any()} or datasets
        for dataset, rows in having.items():
            if new := mapped(old, mapping, dataset):
                # A class that is 0 in the turns of another dataset stays 0 there.
                column = columns.setdefault(new, np.where(has[:, place], np.nan, labels.truth[:, place]))
                column[rows] = np.fmax(column[rows], labels.truth[rows, place])
            else:
                left_out[old] += int(has[rows, place].sum())
    if not columns:
        raise FpkdError("The label map ignores everything, so nothing is left to predict.")
    truth = np.stack(list(columns.values()), axis=1)
    return Labels(list(columns), truth), dict(+left_out)
