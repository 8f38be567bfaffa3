"""A decoder process: takes one file's turns at a time, and sends back each turn's sound or face as it is ready."""

import contextlib
import errno
import os
import pickle
import sys
import threading
import time
from collections.abc import Iterator

import av
import numpy as np
import psutil

from fpkd.core.errors import FpkdError, internal_error
from fpkd.core.features import Absent, Cause
from fpkd.pipeline.limits import TooMuchSilenceError
from fpkd.pipeline.media.channels import ChannelBalance
from fpkd.pipeline.media.frames import read_frames
from fpkd.pipeline.media.sound import read_sounds
from fpkd.pipeline.media.soundprint import soundprint
from fpkd.pipeline.media.survey import survey
from fpkd.pipeline.speech.voice import may_hold_voice
from fpkd.pipeline.workers.decoding import READY, Decoded, Job, MixedSpeakers, Soundprint

WATCH_SECONDS = 0.25


def decode(job: Job, balance: ChannelBalance | None = None) -> Iterator[Decoded]:
    """Exactly one result for each of the job's clips."""
    left = set(job.clips)
    try:
        for key, result in _read(job, balance):
            left.remove(key)
            yield key, result
    except TooMuchSilenceError as error:
        yield from ((key, Absent(Cause.TOO_LARGE, str(error))) for key in left)
    except (av.FFmpegError, OSError) as error:
        # The system's errors, such as a network disk's, may pass. EINVAL is FFmpeg seeking outside a file cut short.
        is_content = isinstance(error, av.FFmpegError) or error.errno == errno.EINVAL
        is_lasting = is_content and not isinstance(error, MemoryError)
        failure = Absent(Cause.CORRUPT if is_lasting else Cause.UNREADABLE, str(error.strerror))
        yield from ((key, failure) for key in left)


def _read(job: Job, balance: ChannelBalance | None) -> Iterator[Decoded]:
    with open(job.path, "rb") as file:
        if job.is_survey:
            yield from ((key, survey(file)) for key in job.clips)
            return
        if job.frames is None:
            for key, sound in read_sounds(file, job.clips, balance):
                is_kept = isinstance(sound, Absent) or not job.needs_voice or may_hold_voice(sound)
                yield key, sound if is_kept else Absent(Cause.NO_SPEECH, "it holds only music, tones or steady noise")
            return
        from fpkd.pipeline.faces.speaker import face_strip  # sound needs no OpenCV

        for key, pictures in read_frames(file, job.clips, job.frames):
            yield key, pictures if isinstance(pictures, Absent) else face_strip(pictures)


def _end_with(parent: int) -> None:
    """A parent that is killed closes this process's input, which a decoder that hangs would never notice."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:  # `wait` would outwait a zombie
            time.sleep(WATCH_SECONDS)
    os._exit(1)


def serve(parent: int) -> None:
    """`parent` is given, as on Windows a virtual environment's launcher stands between the two."""
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    print(READY, end="", file=sys.stderr, flush=True)
    # A library's printing must not garble the replies, and mediapipe logs from C++, with no switch.
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())

    def send(reply: object) -> None:
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()

    while True:
        job = pickle.load(sys.stdin.buffer)
        try:
            balance = None if all(clip.channel for clip in job.clips.values()) else ChannelBalance()
            for count, result in enumerate(decode(job, balance), 1):
                if count == len(job.clips) and balance and balance.is_separate:
                    send(MixedSpeakers(job.path))
                if job.needs_soundprints and isinstance(result[1], np.ndarray):
                    send(Soundprint(result[0], soundprint(result[1])))
                send(result)
        except FpkdError as error:  # this would hit every file
            send(error)
        except Exception as error:  # `decode` has dealt with all that a file can be blamed for
            send(internal_error(f"decoding {job.path}", error))


if __name__ == "__main__":
    serve(int(sys.argv[1]))
