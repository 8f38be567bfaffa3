"""Sharing an extraction among the workers of a Dask cluster that sees the same files."""

import functools
import os
import socket
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

from fpkd.core.devices import choose_device, describe_device, fastest_precision
from fpkd.core.errors import FpkdError
from fpkd.core.log import Log, counted
from fpkd.pipeline.encoders.checkpoints import fingerprint
from fpkd.pipeline.workers.worker import Chunk, Outcome, Worker, shared_precision

CONNECT_SECONDS = 15
MIN_WORKERS_EXPECTED = 8  # when the work is divided, most of a cluster's jobs may still be queued

_ONE_CHUNK_AT_A_TIME = threading.Lock()  # in a worker with several threads


class Cluster:
    def __init__(self, address: str, device: str, log: Log) -> None:
        """`device` is each worker's own."""
        try:
            import distributed
        except ImportError as error:
            raise FpkdError("--scheduler needs Dask. In fpkd's folder, run: pip install '.[dask]'") from error
        if "," in device:
            raise FpkdError("With --scheduler, --device names one device: start a worker for each GPU.")
        self._dask, self._device = distributed, device
        try:
            self._client: Any = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise FpkdError(f"Can't reach a Dask scheduler at {address}: {error}") from error
        if not self._client.nthreads():
            log.notice(f"Waiting for a worker to join {address}.")

    def close(self) -> None:
        self._client.close()

    def describe(self) -> list[str]:
        return [f"{counted(count, 'worker')}: {line}" for line, count in Counter(self._ask(describe_device)).items()]

    def fastest_precision(self) -> str:
        return shared_precision(set(self._ask(_fastest_precision)))

    def _ask(self, about_device: Callable[[str], str]) -> list[str]:
        """The answers of the workers that have joined so far."""
        self._client.wait_for_workers(1)
        return list(self._client.run(about_device, self._device).values())

    def expect(self, chunk: Chunk) -> None:
        """Which worker will get which turns is not known yet."""

    def fill(self, chunk: Chunk, advance: Callable[[int], object]) -> Outcome:
        """Dask gives the chunks of a worker that dies to another, which skips what the first had stored."""
        parts = chunk.divided(max(len(self._client.nthreads()), MIN_WORKERS_EXPECTED))
        places = list(self._client.run(_place).values())
        futures = self._client.map(_fill, parts, device=self._device, places=places, pure=False)
        sizes = {future.key: len(part.sources) for future, part in zip(futures, parts, strict=True)}
        outcome = Outcome()
        try:
            for future in self._dask.as_completed(futures, loop=self._client.loop):
                outcome.add(future.result())
                advance(sizes[future.key])
        except (self._dask.KilledWorker, self._dask.CancelledError) as error:
            raise FpkdError(
                f"The cluster stopped short: {error}\n"
                "See the workers' logs and memory limit. What is finished is cached, and the same command resumes."
            ) from error
        return outcome


def _fastest_precision(device: str) -> str:
    return fastest_precision(choose_device(device))


def _place() -> str:
    """The same for workers that share their cores. Slurm gives each job on a machine its own."""
    return f"{socket.gethostname()} {sorted(os.sched_getaffinity(0)) if hasattr(os, 'sched_getaffinity') else ''}"


@functools.lru_cache(1)
def _worker(device: str, sharers: int) -> Worker:
    return Worker(device, sharers)


def _fill(chunk: Chunk, device: str, places: list[str]) -> Outcome:
    for path in (chunk.features.parent, *(model.checkpoint.folder for model in chunk.models.values())):
        if not path.is_dir():
            raise FpkdError(f"A worker can't see {path}. The cache, the media and the models must be on a shared disk.")
    if any(
        fingerprint(m.checkpoint, m.settings, m.precision) != chunk.fingerprints[n] for n, m in chunk.models.items()
    ):
        raise FpkdError("A worker has a release of fpkd that computes other features. Install the same one everywhere.")
    with _ONE_CHUNK_AT_A_TIME:
        return _worker(device, max(1, places.count(_place()))).fill(chunk)
