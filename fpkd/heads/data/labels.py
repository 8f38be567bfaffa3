"""Merging, renaming and ignoring classes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fpkd.core.turns import Turn

IGNORE = "ignore"


class Relabelled(NamedTuple):
    turns: list[Turn]  # an ignored turn has no label, and so stays as context
    classes: list[str]
    left_out: dict[str, int]  # turns, by their class before


def parse_label_map(given: Any) -> Any:
    """From `"excitement=happiness,fear=ignore"` or a mapping. Labels are in lower case."""
    if isinstance(given, str):
        pairs = [part.split("=") for part in given.split(",") if part.strip()]
        if any(len(pair) != 2 for pair in pairs):
            raise ValueError(f"{given!r} should read like excitement=happiness,fear={IGNORE}")
    elif isinstance(given, Mapping):
        pairs = [[str(old), str(new or "")] for old, new in given.items()]
    else:
        return given
    mapping: dict[str, str] = {}
    for old, new in ((old.strip().lower(), new.strip().lower() or IGNORE) for old, new in pairs):
        if mapping.setdefault(old, new) != new:
            raise ValueError(f"it maps {old!r} twice")
    return mapping


def mapped(label: str | None, mapping: Mapping[str, str]) -> str | None:
    if label is None or label not in mapping:
        return label
    return None if mapping[label] == IGNORE else mapping[label]


def relabel(turns: Sequence[Turn], classes: Sequence[str], mapping: Mapping[str, str]) -> Relabelled:
    return Relabelled(
        [replace(turn, label=mapped(turn.label, mapping)) if turn.label in mapping else turn for turn in turns],
        list(dict.fromkeys(new for old in classes if (new := mapped(old, mapping)))),
        dict(Counter(turn.label for turn in turns if turn.label and mapping.get(turn.label) == IGNORE)),
    )
