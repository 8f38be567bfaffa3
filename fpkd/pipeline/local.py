"""Sharing an extraction among this machine's devices."""

import contextlib
import queue
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed

from fpkd.devices import choose_device, fastest_precision, usable_cores
from fpkd.pipeline.worker import Lot, Outcome, Worker


class _StoppedError(Exception):
    pass


class Devices:
    def __init__(self, names: str) -> None:
        """`names` is one device, or several with commas between."""
        self._names = [name.strip() for name in names.split(",")]

    def fastest_precision(self) -> str:
        return shared_precision({fastest_precision(choose_device(name)) for name in self._names})

    def fill(self, lot: Lot, advance: Callable[[int], object]) -> Outcome:
        if len(self._names) == 1:
            with contextlib.closing(Worker(self._names[0])) as worker:
                return worker.fill(lot, lambda: advance(1))
        lots: queue.SimpleQueue[Lot | None] = queue.SimpleQueue()
        for part in [*lot.divided(len(self._names)), *[None] * len(self._names)]:
            lots.put(part)
        outcome, stop, lock = Outcome(), threading.Event(), threading.Lock()

        def step() -> None:
            if stop.is_set():
                raise _StoppedError
            with lock:
                advance(1)

        def work(name: str) -> None:
            with contextlib.closing(Worker(name, usable_cores() // len(self._names))) as worker:
                for part in iter(lots.get, None):
                    found = worker.fill(part, step)
                    with lock:
                        outcome.add(found)

        with ThreadPoolExecutor(len(self._names)) as pool:
            try:
                for done in as_completed([pool.submit(work, name) for name in self._names]):
                    done.result()
            finally:
                stop.set()
        return outcome

    def close(self) -> None:
        """Nothing outlasts a lot."""


def shared_precision(fastest: set[str]) -> str:
    """A modality has one precision, and float32 is the only one that no device has to emulate."""
    return fastest.pop() if len(fastest) == 1 else "float32"
