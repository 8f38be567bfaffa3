"""One modality's features, left in the cache and read some turns at a time."""

import threading

import numpy as np
from numpy.typing import NDArray

from fpkd.cache.reading import Extraction, Features
from fpkd.cache.turn import Modality


class Shards:
    def __init__(self, extraction: Extraction, modality: Modality) -> None:
        column = extraction.column(modality)
        self._store, self._keys = extraction.cache.store(column.fingerprint), column.keys
        self._reading = threading.Lock()  # a store lists its shards anew when one has been replaced
        self.present = np.array([key is not None for key in self._keys])

    @property
    def nbytes(self) -> int:
        """Of every turn's, once read."""
        return len(self._keys) * self.read(np.zeros(1, np.intp)).values.nbytes

    def read(self, turns: NDArray[np.intp]) -> Features:
        with self._reading:
            return Features(*self._store.read([self._keys[turn] for turn in turns]))
