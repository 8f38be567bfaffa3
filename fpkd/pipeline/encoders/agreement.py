"""When two ways of computing features count as the same, and trying out a device that may not."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fpkd.core.features import Feature

MIN_COSINE = 0.99
TRIAL_TURNS = 8


def agreement(ours: ArrayLike, reference: ArrayLike) -> float:
    """The median cosine of `[turns, ...]`. Each dimension is standardised first, as raw vectors of unrelated turns
    already have a cosine near 1."""
    a, b = (array.reshape(len(array), -1) for array in (np.asarray(ours, float), np.asarray(reference, float)))
    a, b = ((values - b.mean(0)) / (b.std(0) + 1e-6) for values in (a, b))
    return float(np.median((a * b).sum(1) / (np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1) + 1e-12)))


class OnTrial:
    """An encoder that gives way to a faster one, if that agrees with it on the first full batch."""

    def __init__(self, trusted: Any, load_faster: Callable[[], Any]) -> None:
        self.chosen = trusted
        self._load_faster: Callable[[], Any] | None = load_faster

    def encode(self, inputs: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Feature]]:
        stream = iter(inputs)
        if load_faster := self._load_faster:
            first = list(itertools.islice(stream, TRIAL_TURNS))
            expected = dict(self.chosen.encode(first))
            yield from expected.items()
            if len(first) == TRIAL_TURNS:
                self._load_faster = None
                self._try(load_faster, first, expected)
        yield from self.chosen.encode(stream)

    def _try(self, load: Callable[[], Any], inputs: list[tuple[str, Any]], expected: dict[str, Feature]) -> None:
        try:
            found = dict((faster := load()).encode(inputs))
        except RuntimeError:  # such as an operation that the device lacks
            return
        if agreement([found[key].values for key in expected], [f.values for f in expected.values()]) >= MIN_COSINE:
            self.chosen = faster
