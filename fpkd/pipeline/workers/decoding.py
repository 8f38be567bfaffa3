"""Decoding in other processes while the encoder runs, a bounded distance ahead of it.

They are plain subprocesses, so a script that calls `extract` needs no `__main__` guard, and a decoder that crashes or
hangs takes only its own clip with it.
"""

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from fpkd.core.errors import internal_error
from fpkd.core.features import Absent, Cause
from fpkd.core.log import Log, counted
from fpkd.core.turns import Clip
from fpkd.pipeline.inputs import FaceStrip, Sound, Survey

READY = "ready"  # the last that a decoder writes to standard error
TURNS_AHEAD = 32
TIMEOUT_SECONDS = 600  # for one turn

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


class Soundprint(NamedTuple):
    """A decoder sends it ahead of that turn's sound."""

    key: str
    letters: str


class MixedSpeakers(NamedTuple):
    """A decoder's word that it has mixed two channels that hold different speakers."""

    path: str


Reply = Decoded | MixedSpeakers | Soundprint | Absent | Exception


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

    def __init__(self, size: int) -> None:
        self.size = size
        self.idle: list[Process] = []
        self.mixed: set[str] = set()
        self.soundprints: dict[str, str] | None = None  # given one, it adds each decoded sound's, by key
        weakref.finalize(self, _end, self.idle)

    def decode(self, jobs: Sequence[Job]) -> "Decoders":
        return Decoders(jobs, self)

    def take_mixed(self) -> set[str]:
        """The files, since it was last asked, in which two speakers' channels were mixed."""
        mixed, self.mixed = self.mixed, set()
        return mixed

    def close(self) -> None:
        _end(self.idle)


class Decoders:
    """Starts decoding on entry. Iterating gives one result for each clip of each job, in no set order."""

    def __init__(self, jobs: Sequence[Job], pool: DecoderPool) -> None:
        self._jobs, self._pool = deque(jobs), pool
        self._left = sum(len(job.clips) for job in jobs)
        self._results: queue.Queue[Decoded | Exception] = queue.Queue(TURNS_AHEAD)
        self._threads = [threading.Thread(target=self._tend, daemon=True) for _ in range(min(pool.size, len(jobs)))]
        self._processes: list[Process] = []
        self._closed = False

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        while self._left:
            if isinstance(result := self._results.get(), Exception):
                raise result
            self._left -= 1
            yield result

    def __exit__(self, *error: object) -> None:
        self._closed = bool(self._left)
        while self._closed and any(thread.is_alive() for thread in self._threads):
            for process in self._processes:
                process.kill()
            with contextlib.suppress(queue.Empty):  # a thread may be waiting for room
                self._results.get(timeout=0.01)
        for thread in self._threads:
            thread.join()
        if not self._closed:
            self._pool.idle += self._processes
        else:
            _end(list(self._processes))

    def _tend(self) -> None:
        """Keeps one process busy, and takes another when a file brings it down."""
        process = None
        try:
            while not self._closed:
                try:
                    job = self._jobs.popleft()
                except IndexError:
                    return
                process = process or self._take()
                if not self._run(process, job):
                    self._processes.remove(process)
                    _end([process])
                    process = None
        except Exception as error:
            self._results.put(error)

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
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is the parent's to handle
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same, on Windows
        )
        self._processes.append(process)
        assert process.stderr
        if not (printed := process.stderr.read().decode(errors="replace")).endswith(READY):
            raise internal_error("starting a decoder", printed or f"it ended with status {process.wait()}")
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
            if isinstance(reply, MixedSpeakers):
                self._pool.mixed.add(reply.path)
            elif isinstance(reply, Soundprint):
                assert self._pool.soundprints is not None
                self._pool.soundprints[reply.key] = reply.letters
            else:
                del left[reply[0]]
                self._results.put(reply)
        return True

    def _give_up(self, job: Job, left: dict[str, Clip], failure: Absent) -> None:
        """On the clip in hand. A file's later clips get another try, unless this was theirs and it got nowhere."""
        is_hopeless = job.is_retry and len(left) == len(job.clips)
        for key in list(left) if is_hopeless else [min(left, key=lambda key: left[key].start)]:
            del left[key]
            self._results.put((key, failure))
        if left:
            self._jobs.appendleft(job._replace(clips=left, is_retry=True))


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
