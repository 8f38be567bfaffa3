"""Batches of inputs of like length, drawn from a stream, and no larger than the device can hold."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from fpkd.core.devices import is_out_of_memory, memory_error

T = TypeVar("T")
R = TypeVar("R")


def batches_by_length(
    items: Iterable[T], length: Callable[[T], int], *, budget: int, lookahead: int, same_length: bool = False
) -> Iterator[list[T]]:
    """Sorts `lookahead` items at a time. A batch, padded to its longest item, stays within `budget` if it can."""
    stream = iter(items)
    while window := sorted(itertools.islice(stream, lookahead), key=length):
        batch: list[T] = []
        for item in window:
            full = length(item) * (len(batch) + 1) > budget
            if batch and (full or (same_length and length(item) != length(batch[0]))):
                yield batch
                batch = []
            batch.append(item)
        yield batch


class WithinMemory(Generic[T, R]):
    """Runs `forward`, which gives a result for each item. When the device's memory runs out, it halves the batch and
    goes on, and keeps later batches that small."""

    def __init__(self, forward: Callable[[list[T]], Iterable[R]], length: Callable[[T], int]) -> None:
        self._forward, self._length = forward, length
        self._most = math.inf

    def __call__(self, batch: list[T]) -> list[R]:
        size = len(batch) * max(map(self._length, batch))
        if size <= self._most or len(batch) == 1:
            try:
                return list(self._forward(batch))
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise memory_error("even one turn", error) from error
                self._most = size / 2
        # Outside the handler, whose traceback holds on to the failed batch's tensors.
        return self(batch[: len(batch) // 2]) + self(batch[len(batch) // 2 :])
