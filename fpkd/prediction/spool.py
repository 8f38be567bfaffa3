"""Features on their way from an encoder to the heads, held so that memory does not grow with a recording's length."""

import tempfile
from collections.abc import Iterable, Sequence

import numpy as np

from fpkd.cache.features import Absent, Feature, if_finite
from fpkd.cache.reading import Features

BYTES_IN_MEMORY = 16 * 2**20  # beyond this they go to a file with no name, which not even a crash leaves behind


class Spool:
    def __init__(self, entries: Sequence[str | Absent], results: Iterable[tuple[str, Feature | Absent]]) -> None:
        """`entries` has each turn's key into `results`."""
        self._file = tempfile.SpooledTemporaryFile(BYTES_IN_MEMORY)  # noqa: SIM115
        self._offsets: dict[str, int] = {}
        absent: dict[str, Absent] = {}
        for key, result in results:
            if isinstance(result := if_finite(result), Absent):
                absent[key] = result
                continue
            self._row = np.dtype([("values", np.float16, result.values.shape), ("mask", bool, result.values.shape[:1])])
            self._offsets[key] = self._file.tell()
            self._file.write(np.array((result.values, True if result.mask is None else result.mask), self._row).data)
        self.entries = [absent.get(entry, entry) if isinstance(entry, str) else entry for entry in entries]

    def read(self, places: Sequence[int]) -> Features | None:
        """None if no turn at all has this modality."""
        if not self._offsets:
            return None
        rows = np.zeros(len(places), self._row)
        for row, place in enumerate(places):
            if isinstance(key := self.entries[place], str):
                self._file.seek(self._offsets[key])
                rows[row] = np.frombuffer(self._file.read(self._row.itemsize), self._row)[0]
        return Features(np.ascontiguousarray(rows["values"]), np.ascontiguousarray(rows["mask"]))

    def close(self) -> None:
        self._file.close()
