"""The probabilities that heads gave to turns that they did not learn from: as a table, and seed by seed."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fpkd.cache.turn import Modality, Turn
from fpkd.errors import FpkdError
from fpkd.heads.splits import Places
from fpkd.spreadsheet import with_extras, write_csv

COLUMNS = ("id", "dialogue", "speaker", "start", "end", "text", "split", "fold", "label", "emotion", "confidence")
BY_SEED = "probabilities.safetensors"


class Predictions:
    """Where several folds predict a turn, as they may one with no label, it gets their mean."""

    def __init__(self, turns: Sequence[Turn], classes: Sequence[str], seeds: int) -> None:
        self._turns, self._classes = turns, classes
        self._sums = np.zeros((seeds, len(turns), len(classes)), np.float32)
        self._votes = np.zeros((seeds, len(turns), 1), np.float32)
        self._roles: dict[int, tuple[str, int | None]] = {}

    def add(self, seed: int, places: Places, probabilities: NDArray[np.float32], split: str, fold: int | None) -> None:
        """`seed` counts from 0. `split` and `fold` are for the turns that have a label."""
        self._sums[seed, places] += probabilities
        self._votes[seed, places] += 1
        self._roles |= {place: (split, fold) if self._turns[place].label else ("", None) for place in places.tolist()}

    def of(self, places: Places) -> NDArray[np.float32]:
        """`[seeds, places, classes]`"""
        return np.ascontiguousarray(self._sums[:, places] / self._votes[:, places])

    def write(self, run: Path, present: Mapping[Modality, NDArray[np.bool_]]) -> None:
        places = sorted(self._roles)
        by_seed = self.of(np.array(places, np.intp))
        header = [*COLUMNS, *(f"p_{name}" for name in self._classes), "modalities"]
        extras = list(dict.fromkeys(column for turn in self._turns for column in turn.extra))

        def row(place: int, mean: NDArray[np.float64]) -> list[object]:
            turn = self._turns[place]
            clip = next((clip for clip in (turn.video, turn.audio) if clip and (clip.start or clip.end)), None)
            modalities = [modality for modality, has in present.items() if has[place]]
            return [
                *(turn.id, turn.dialogue, turn.speaker, clip and clip.start, clip and clip.end, turn.text),
                *self._roles[place],
                *(turn.label, self._classes[int(mean.argmax())], mean.max(), *mean, "+".join(modalities)),
                *(turn.extra.get(column) for column in extras),
            ]

        names = with_extras(header, extras)
        write_csv(run / "predictions.csv", names, map(row, places, by_seed.mean(0, dtype=float).round(6)))
        # Said again here, because a spreadsheet that opens the table may save it with other ids.
        rows = [(t.id, t.dialogue, t.label, self._roles[place][0]) for place in places for t in [self._turns[place]]]
        facts = {"classes": json.dumps(self._classes), "rows": json.dumps(rows)}
        (run / BY_SEED).write_bytes(save({"probabilities": by_seed}, facts))


@dataclass(frozen=True)
class Scored:
    """One split of a run's predictions, in the order of the turns' ids."""

    turns: list[tuple[str, str, str]]  # id, dialogue and label
    classes: list[str]
    probabilities: NDArray[np.float32]  # [seeds, turns, classes]


def read_scored(run: Path, split: str) -> Scored:
    try:
        with safe_open(run / BY_SEED, "numpy") as file:
            facts, probabilities = file.metadata(), file.get_tensor("probabilities")
    except (OSError, SafetensorError) as error:
        raise FpkdError(f"{run} is not a finished run: {error}") from error
    rows = json.loads(facts["rows"])
    places = sorted((place for place, row in enumerate(rows) if row[3] == split), key=lambda place: rows[place][0])
    return Scored([tuple(rows[place][:3]) for place in places], json.loads(facts["classes"]), probabilities[:, places])
