"""Decoding in other processes while the encoder runs, a bounded distance ahead of it.

They are plain subprocesses, so a script that calls `extract` needs no `__main__` guard, and a decoder that crashes or
hangs takes only its own file with it.
"""

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from fpkd.cache.features import Absent, Cause
from fpkd.cache.turn import Clip
from fpkd.pipeline.inputs import FaceStrip, Sound

TURNS_AHEAD = 32
TIMEOUT_SECONDS = 600  # for one turn

Decoded = tuple[str, Sound | FaceStrip | Absent]


class Job(NamedTuple):
    path: str
    clips: dict[str, Clip]  # by key
    frames: int | None  # None for sound


class Decoders:
    """Starts decoding on entry. Iterating gives one result for each clip of each job, in no set order."""

    def __init__(self, jobs: Sequence[Job], processes: int) -> None:
        self._jobs = deque(jobs)
        self._count = sum(len(job.clips) for job in jobs)
        self._results: queue.Queue[Decoded | Exception] = queue.Queue(TURNS_AHEAD)
        self._threads = [threading.Thread(target=self._tend, daemon=True) for _ in range(min(processes, len(jobs)))]
        self._processes: list[subprocess.Popen[bytes]] = []
        self._closed = False

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __iter__(self) -> Iterator[Decoded]:
        for _ in range(self._count):
            if isinstance(result := self._results.get(), Exception):
                raise result
            yield result

    def __exit__(self, *error: object) -> None:
        self._closed = True
        while any(thread.is_alive() for thread in self._threads):
            for process in self._processes:
                process.kill()
            with contextlib.suppress(queue.Empty):  # a thread may be waiting for room
                self._results.get(timeout=0.01)

    def _tend(self) -> None:
        """Keeps one process busy, and starts another when a file brings it down."""
        try:
            while self._jobs and not self._closed:
                with contextlib.suppress(BrokenPipeError), self._start() as process:
                    try:
                        while not self._closed and self._run(process, self._jobs.popleft()):
                            pass
                    except IndexError:  # no jobs are left
                        pass
                    finally:
                        process.kill()
        except Exception as error:
            self._results.put(error)

    def _start(self) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "fpkd.pipeline.decoder"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # mediapipe logs from C++, with no switch
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
        self._processes.append(process)
        return process

    def _run(self, process: subprocess.Popen[bytes], job: Job) -> bool:
        """Whether the process is fit for another job."""
        assert process.stdin
        with contextlib.suppress(BrokenPipeError):  # the missing reply tells
            pickle.dump(job, process.stdin)
            process.stdin.flush()
        left = set(job.clips)
        while left and not self._closed:
            reply = _receive(process)
            if isinstance(reply, Exception):
                raise reply
            if isinstance(reply, Absent):
                for key in left:
                    self._results.put((key, reply))
                return False
            left.remove(reply[0])
            self._results.put(reply)
        return True


def _receive(process: subprocess.Popen[bytes]) -> Decoded | Absent | Exception:
    assert process.stdout
    watchdog = threading.Timer(TIMEOUT_SECONDS, process.kill)
    watchdog.start()
    try:
        reply: Decoded | Absent | Exception = pickle.load(process.stdout)
    except (EOFError, pickle.UnpicklingError):
        reply = Absent(Cause.DECODER_FAILED, f"it ended with status {process.wait()}")
    finally:
        watchdog.cancel()
    return reply
