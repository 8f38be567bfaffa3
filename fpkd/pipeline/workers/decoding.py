"""Decoding in other processes while the encoder runs, a bounded distance ahead of it.

They are plain subprocesses, so a script that calls `extract` needs no `__main__` guard, and a decoder that crashes or
hangs takes only its own clip with it.
"""

import contextlib
import math
import os
import pickle
import subprocess
import sys
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fpkd.core.errors import internal_error
from fpkd.core.features import Absent, Cause
from fpkd.core.log import Log, counted
from fpkd.core.turns import Clip
from fpkd.pipeline.inputs import FaceStrip, Sound, Survey

READY = "ready"  # the last that a decoder writes to standard error
TURNS_AHEAD = 32  # or more, if they fit in the pool's `bytes_ahead`
PARTS_A_DECODER = 2  # so that all finish at about the same time
MIN_PART_TURNS = 4
WAIT_SECONDS = 0.01
TIMEOUT_SECONDS = 600  # for one turn

# Each has one core. glibc would give the frames' memory back to the system after each file, and fetch it anew.
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
}

Decoded = tuple[str, Sound | FaceStrip | Survey | Absent]
Process = subprocess.Popen[bytes]


class Job(NamedTuple):
    path: str
    clips: dict[str, Clip]  # by key
    frames: int | None  # None for sound
    is_survey: bool = False
    is_retry: bool = False
    needs_voice: bool = False  # then a turn's sound is absent if it can hold no speech
    needs_soundprints: bool = False
    parts: int = 1  # if more, a decoder only divides it


class Parts(NamedTuple):
    """The keys of each part of a job. It is the only reply to one that is to be divided."""

    keys: list[list[str]]


class Soundprint(NamedTuple):
    """A decoder sends it ahead of that turn's sound."""

    key: str
    letters: str


class MixedSpeakers(NamedTuple):
    """A decoder's word that it has mixed two channels that hold different speakers."""

    path: str


Reply = Decoded | MixedSpeakers | Soundprint | Parts | Absent | Exception


def jobs_for(clips: Mapping[str, Clip], frames: int | None = None) -> list[Job]:
    """One for each file, so that it is read once for all its turns."""
    by_file: dict[str, dict[str, Clip]] = defaultdict(dict)
    for key, clip in clips.items():
        by_file[clip.path][key] = clip
    return [Job(path, own, frames, needs_voice=True) for path, own in by_file.items()]


def warn_of_mixed_speakers(files: Collection[str], log: Log) -> None:
    if files:
        log.notice(
            f"Mixed to mono, though each stereo channel seems to hold its own speaker: {counted(len(files), 'file')}, "
            f"such as {min(files)}. Keep them apart with a manifest's channel column, or predict's --channels split."
        )


class DecoderPool:
    """Keeps processes between one list of jobs and the next, as each takes a second or two to start."""

    def __init__(self, size: int, bytes_ahead: float = 0) -> None:
        self.size, self.bytes_ahead = size, bytes_ahead  # the second for each list of jobs
        self.idle: list[Process] = []
        self.mixed: set[str] = set()
        self.soundprints: dict[str, str] | None = None  # given one, it adds each decoded sound's, by key
        self._expected: deque[Decoders] = deque()
        weakref.finalize(self, _end, self.idle)

    def expect(self, jobs: Sequence[Job]) -> None:
        """Starts on jobs that `decode` will be asked for. Each process first finishes with those expected before."""
        self._expected.append(Decoders(jobs, self, self._expected[-1] if self._expected else None))
        self._expected[-1].start()

    def decode(self, jobs: Sequence[Job]) -> "Decoders":
        if self._expected and self._expected[0].wanted == _wanted(jobs):
            return self._expected.popleft()
        self._drop_expected()
        return Decoders(jobs, self)

    def take_mixed(self) -> set[str]:
        """The files, since it was last asked, in which two speakers' channels were mixed."""
        mixed, self.mixed = self.mixed, set()
        return mixed

    def close(self) -> None:
        self._drop_expected()
        _end(self.idle)

    def _drop_expected(self) -> None:
        while self._expected:
            self._expected.pop().close()


class Decoders:
    """Starts decoding on entry. Iterating gives one result for each clip of each job, in no set order."""

    def __init__(self, jobs: Sequence[Job], pool: DecoderPool, earlier: "Decoders | None" = None) -> None:
        self.wanted, self._pool = _wanted(jobs), pool
        self._left = sum(len(job.clips) for job in jobs)
        self._jobs = deque(_shared(job, self._left, pool.size) for job in jobs)
        self._undivided = sum(job.parts > 1 for job in self._jobs)
        self._results: deque[Decoded | Exception] = deque()
        self._bytes = 0  # of the results
        self._lock = threading.Lock()
        self._has_jobs, self._has_room, self._has_results = (threading.Condition(self._lock) for _ in range(3))
        self._processes: list[Process] = []
        self._closed = False

        # For each of the pool's places, the last thread that was given it. A new thread waits for that one to end.
        places: list[threading.Thread | None] = earlier._places if earlier else [None] * pool.size
        count = min(pool.size, sum(job.parts for job in self._jobs))
        self._threads = [threading.Thread(target=self._tend, args=[last], daemon=True) for last in places[:count]]
        self._places: list[threading.Thread | None] = [*places[count:], *self._threads]

    def start(self) -> None:
        for thread in self._threads:
            if not thread.ident:
                thread.start()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        while self._left:
            with self._lock:
                self._has_results.wait_for(lambda: self._results)
                self._bytes -= _size(result := self._results.popleft())
                self._has_room.notify()
            if isinstance(result, Exception):
                raise result
            self._left -= 1
            yield result

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._has_jobs.notify_all()
            self._has_room.notify_all()
        for thread in self._threads:
            while thread.is_alive():
                for process in list(self._processes) if self._left else ():
                    process.kill()
                thread.join(WAIT_SECONDS)
        _end(self._processes)

    def _tend(self, earlier: threading.Thread | None) -> None:
        """Keeps one process busy, and takes another when a file brings it down."""
        while earlier and earlier.is_alive() and not self._closed:
            earlier.join(10 * WAIT_SECONDS)
        process = None
        try:
            while job := self._next_job():
                process = process or self._take()
                if not self._run(process, job):
                    self._processes.remove(process)
                    _end([process])
                    process = None
            with self._lock:
                if process and not (self._closed and self._left):  # or else `close` may be killing it
                    self._processes.remove(process)
                    self._pool.idle.append(process)
        except Exception as error:
            self._put(error)

    def _next_job(self) -> Job | None:
        with self._lock:
            self._has_jobs.wait_for(lambda: self._jobs or not self._undivided or self._closed)
            return self._jobs.popleft() if self._jobs and not self._closed else None

    def _replace(self, job: Job, parts: list[dict[str, Clip]], *, is_retry: bool = False) -> None:
        with self._lock:
            self._jobs.extendleft(job._replace(clips=own, parts=1, is_retry=is_retry) for own in parts[::-1] if own)
            self._undivided -= job.parts > 1
            self._has_jobs.notify_all()

    def _put(self, result: Decoded | Exception) -> None:
        with self._lock:
            self._has_room.wait_for(
                lambda: len(self._results) < TURNS_AHEAD or self._bytes < self._pool.bytes_ahead or self._closed
            )
            self._results.append(result)
            self._bytes += _size(result)
            self._has_results.notify()

    def _take(self) -> Process:
        with contextlib.suppress(IndexError):
            while (process := self._pool.idle.pop()).poll() is not None:
                _end([process])
            self._processes.append(process)
            return process
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "fpkd.pipeline.workers.decoder", str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,  # until it has started
            env=os.environ | ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is the parent's to handle
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same, on Windows
        )
        self._processes.append(process)
        assert process.stderr
        if not (printed := process.stderr.read().decode(errors="replace")).endswith(READY):
            raise internal_error("starting a decoder", printed or f"it ended with status {process.wait()}")
        process.stderr.close()
        return process

    def _run(self, process: Process, job: Job) -> bool:
        """Whether the process is fit for another job."""
        assert process.stdin
        with contextlib.suppress(OSError):  # a broken pipe, which is EINVAL on Windows; the missing reply tells
            pickle.dump(job._replace(needs_soundprints=self._pool.soundprints is not None), process.stdin)
            process.stdin.flush()
        left = dict(job.clips)
        while left and not self._closed:
            reply = _receive(process)
            if isinstance(reply, Exception):
                raise reply
            if isinstance(reply, Absent):
                self._give_up(job, left, reply)
                return False
            if isinstance(reply, Parts):
                self._replace(job, [{key: job.clips[key] for key in keys} for keys in reply.keys])
                break
            if isinstance(reply, MixedSpeakers):
                self._pool.mixed.add(reply.path)
            elif isinstance(reply, Soundprint):
                assert self._pool.soundprints is not None
                self._pool.soundprints[reply.key] = reply.letters
            else:
                del left[reply[0]]
                self._put(reply)
        return True

    def _give_up(self, job: Job, left: dict[str, Clip], failure: Absent) -> None:
        """On the clip in hand. A file's later clips get another try, unless this was theirs and it got nowhere."""
        is_hopeless = job.is_retry and len(left) == len(job.clips)
        for key in list(left) if is_hopeless else [min(left, key=lambda key: left[key].start)]:
            del left[key]
            self._put((key, failure))
        self._replace(job, [left], is_retry=True)


def _wanted(jobs: Sequence[Job]) -> set[tuple[str, int | None]]:
    return {(key, job.frames) for job in jobs for key in job.clips}


def _shared(job: Job, turns: int, decoders: int) -> Job:
    """A video with many of all the `turns` is for several decoders. Sound is not: it can't be sought to the sample."""
    if job.frames is None or decoders == 1:
        return job
    most = max(MIN_PART_TURNS, turns / (PARTS_A_DECODER * decoders))
    return job._replace(parts=math.ceil(len(job.clips) / most))


def _size(result: Decoded | Exception) -> int:
    decoded = None if isinstance(result, Exception) else result[1]
    values = decoded.crops if isinstance(decoded, FaceStrip) else decoded
    return values.nbytes if isinstance(values, np.ndarray) else 0


def _receive(process: Process) -> Reply:
    assert process.stdout
    watchdog = threading.Timer(TIMEOUT_SECONDS, process.kill)
    watchdog.start()
    try:
        reply: Reply = pickle.load(process.stdout)
    except (EOFError, pickle.UnpicklingError):
        reply = Absent(Cause.DECODER_FAILED, f"it ended with status {process.wait()}")
    finally:
        watchdog.cancel()
    return reply


def _end(processes: list[Process]) -> None:
    while processes:
        with contextlib.suppress(OSError), processes.pop() as process:
            process.kill()
