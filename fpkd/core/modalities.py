"""Modalities: named streams of features. Past the encoders, code goes by a modality's layout and never by its name."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from fpkd.core.errors import FpkdError
from fpkd.core.log import Log, counted
from fpkd.core.turns import INPUTS

Modality = str

# vector: [width], or [layers, width] that heads average. layers: [layers, width]. tokens: [frames, regions, width].
Layout = Literal["vector", "layers", "tokens"]
LAYOUTS: dict[int, Layout] = {1: "vector", 2: "layers", 3: "tokens"}  # by the number of axes
USUAL_LAYOUTS: dict[str, Layout] = {"text": "vector", "audio": "layers", "video": "tokens"}  # by input

IMPORTED = "imported"  # stands in place of an input, for features that were computed elsewhere
# Half precision agrees with float32, and mended decoding changes only the files that were misread.
HARMLESS = ("precision", "decoding")
NAME = re.compile(r"(?=.{1,32}$)[a-z][a-z0-9]*([_-][a-z0-9]+)*")
# These name other things beside modalities: in exported arrays, in an encoders file, or in the rows of `ablate`.
RESERVED = {"id", "dialogue", "speaker", "split", "label", "classes", "turn", "file", "allow_pickle"}
RESERVED |= {"preset", "context", "fpa", "distillation"}


@dataclass(frozen=True)
class Origin:
    """How a modality's features were made, as the cache and a run both record it."""

    fingerprint: dict[str, Any]  # everything but a turn's own input that decides its feature
    settings: dict[str, Any]  # the encoder's, as an encoders file gives them; or the file that was imported
    versions: dict[str, str]  # of the libraries

    @property
    def input(self) -> str:
        """One of INPUTS, or IMPORTED. A modality's own name is in no fingerprint, so renaming it recomputes nothing."""
        return str(self.fingerprint["modality"])

    @property
    def layout(self) -> Layout:
        return self.fingerprint.get("layout") or USUAL_LAYOUTS[self.input]

    @property
    def is_measures(self) -> bool:
        """Whether each number may have a unit of its own, as against a pretrained model's embedding."""
        return bool(self.fingerprint.get("measures"))

    def difference(self, other: "Origin") -> tuple[str, Any, Any] | None:
        """The first fact in which a head would notice the other's features, with our value and theirs."""
        ours, theirs = ((o.fingerprint if o.input == IMPORTED else o.settings | o.fingerprint) for o in (self, other))
        if ours.get("columns") and theirs.get("columns") and set(ours["columns"]) != set(theirs["columns"]):
            one, another = (
                next((repr(column) for column in a["columns"] if column not in b["columns"]), "missing")
                for a, b in ((ours, theirs), (theirs, ours))
            )
            return "a column", one, another
        for name in ours | theirs:
            # An array has no column names to disagree with a table's.
            is_harmless = name in HARMLESS or (name == "columns" and not (ours.get(name) and theirs.get(name)))
            if ours.get(name) != theirs.get(name) and not is_harmless:
                return name, ours.get(name), theirs.get(name)
        return None


def new_name(given: str) -> Modality:
    """Checks the name that a user gives to a modality of their own."""
    name = given.strip().lower()
    if not NAME.fullmatch(name):
        raise FpkdError(
            f"A modality can't be named {given!r}. Begin with a letter, and use up to 32 letters, digits, - and _."
        )
    if name in RESERVED or name.endswith("_mask"):
        raise FpkdError(f"A modality can't be named {name!r}, which fpkd uses for something else. Choose another name.")
    return name


def in_order(modalities: Iterable[Modality]) -> tuple[Modality, ...]:
    """The presets' first, and then the others by name, so that no result depends on the order of an option."""
    names = set(modalities)
    return *(name for name in INPUTS if name in names), *sorted(names.difference(INPUTS))


def parse_modalities(names: str | Iterable[str]) -> tuple[Modality, ...]:
    """From `"audio,text"` or `["audio", "text"]`."""
    parts = names.split(",") if isinstance(names, str) else names
    if not (chosen := in_order(part.strip().lower() for part in parts if part.strip())):
        raise FpkdError(f"Name at least one modality, such as {' or '.join(INPUTS)}.")
    return chosen


def describe_empty_cells(modality: Modality, origin: Origin, log: Log) -> None:
    if cells := origin.settings.get("empty_cells"):
        log.notice(f"Filling {counted(cells, 'empty cell')} of {modality} with the training turns' means.")
