"""Training several heads at once. A head's steps are too small to keep many cores busy, so each gets its own."""

import itertools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

import torch

SHARES = 3  # of torch's threads, a head gets one. Its rounding follows that number, so the seeds asked for have no say.
STINT_SECONDS = 0.2  # of work before a job lets a waiting one have its cores

Job = TypeVar("Job")
Result = TypeVar("Result")

_here = threading.local()


class _Seats:
    """Lets so many threads work at a time, and the others in turn."""

    def __init__(self, count: int) -> None:
        self._free, self._queue = threading.Semaphore(count), threading.Lock()
        self.is_closed = False

    def __enter__(self) -> None:
        with self._queue:  # or a thread that has just left could come straight back in
            self._free.acquire()
        _here.seats, _here.since = self, time.monotonic()

    def __exit__(self, *error: object) -> None:
        self._free.release()


def give_way() -> None:
    """A job calls this between batches. Another job may then have its cores, and after Ctrl-C or a fault it ends."""
    if seats := getattr(_here, "seats", None):
        if time.monotonic() - _here.since > STINT_SECONDS:
            seats.__exit__()
            seats.__enter__()
        if seats.is_closed:
            raise CancelledError


def side_by_side(work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """The results in order. Together, the jobs use no more threads than torch would."""
    threads = torch.get_num_threads()
    each = max(1, threads // SHARES)
    count = threads // each
    seats = _Seats(count)

    def seated(job: Job) -> Result:
        with seats:
            give_way()
            return work(job)

    # Enough under way that no seat is empty at the end: on two seats, five jobs take two and a half rounds, not three.
    under_way = next(n for n in itertools.count(count) if not 0 < len(jobs) % n < count or n >= len(jobs))
    try:
        with ThreadPoolExecutor(under_way, initializer=torch.set_num_threads, initargs=(each,)) as pool:
            try:
                return list(pool.map(seated, jobs))
            finally:
                seats.is_closed = True
    finally:
        torch.set_num_threads(threads)  # torch hands the last number that any thread set to every new thread
