"""The probabilities that a fit's heads give to the turns that they did not learn from."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from fpkd.cache.turn import Modality, Turn
from fpkd.heads.splits import Fold, Places
from fpkd.spreadsheet import write_csv

COLUMNS = ("id", "dialogue", "speaker", "start", "end", "text", "split", "fold", "label", "emotion", "confidence")


class Predictions:
    """A test turn gets its own fold's. A turn with no label gets the mean of the folds that can speak for it."""

    def __init__(self, turns: Sequence[Turn], classes: Sequence[str], folds: Sequence[Fold], seeds: int) -> None:
        self._turns, self._classes, self._folds = turns, classes, folds
        tested_in = {turns[place].dialogue: number for number, fold in enumerate(folds) for place in fold.test}
        unlabelled = [place for place, turn in enumerate(turns) if turn.label is None]
        self.places: list[Places] = [  # to predict, by fold
            np.array(
                [
                    *fold.test,
                    *(fold.dev if len(folds) == 1 else ()),
                    *(place for place in unlabelled if tested_in.get(turns[place].dialogue, number) == number),
                ],
                np.intp,
            )
            for number, fold in enumerate(folds)
        ]
        self._votes = np.bincount(np.concatenate(self.places), minlength=len(turns))
        self.probabilities = np.zeros((seeds, len(turns), len(classes)), np.float32)

    def add(self, fold: int, seed: int, probabilities: NDArray[np.float32], classes: Places) -> None:
        """`probabilities` are for `places[fold]`, over `classes`."""
        places = self.places[fold]
        self.probabilities[seed][np.ix_(places, classes)] += probabilities / self._votes[places, None]

    def write(self, run: Path, present: Mapping[Modality, NDArray[np.bool_]]) -> None:
        places = np.flatnonzero(self._votes)
        roles: dict[int, tuple[str, int | str]] = dict.fromkeys(self._folds[0].dev.tolist(), ("dev", 1))
        roles |= {place: ("test", number) for number, fold in enumerate(self._folds, 1) for place in fold.test.tolist()}
        header = [*COLUMNS, *(f"p_{name}" for name in self._classes), "modalities"]
        extras = list(dict.fromkeys(column for turn in self._turns for column in turn.extra))

        def row(place: int) -> list[object]:
            turn, mean = self._turns[place], self.probabilities[:, place].mean(0, dtype=float).round(6)
            clip = next((clip for clip in (turn.video, turn.audio) if clip and (clip.start or clip.end)), None)
            modalities = [modality for modality, has in present.items() if has[place]]
            return [
                *(turn.id, turn.dialogue, turn.speaker, clip and clip.start, clip and clip.end, turn.text),
                *roles.get(place, ("", "")),
                *(turn.label, self._classes[mean.argmax()], mean.max(), *mean, "+".join(modalities)),
                *(turn.extra.get(column) for column in extras),
            ]

        names = [f"{column} (input)" if column in header else column for column in extras]
        write_csv(run / "predictions.csv", header + names, map(row, places.tolist()))
        by_seed = np.ascontiguousarray(self.probabilities[:, places])
        save_file({"probabilities": by_seed}, run / "probabilities.safetensors")
