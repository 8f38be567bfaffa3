"""Batches of inputs of like length, drawn from a stream."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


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
