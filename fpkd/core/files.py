"""Hashing content, and writing files so that a reader sees all of one or none of it."""

import errno
import hashlib
import itertools
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import xxhash

from fpkd.core.errors import FpkdError

PARTIAL = re.compile(r"\.[0-9a-f]{32}\.partial")
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def published(path: Path) -> Iterator[Path]:
    """Yields a temporary name. What is written there is flushed to disk and then renamed to `path`."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno not in (*NO_ROOM, errno.EROFS, errno.EACCES):
            raise
        advice = "Make room and run the same command again" if error.errno in NO_ROOM else "Choose another folder"
        raise FpkdError(f"Can't write to {path.parent}: {error.strerror}. {advice}.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_json(path: Path, content: Any) -> None:
    with published(path) as temporary:
        temporary.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def digest(content: Any) -> str:
    """32 hex digits that stand for any JSON value: a turn's key, or an encoder's fingerprint."""
    return xxhash.xxh3_128_hexdigest(json.dumps(content, sort_keys=True).encode())


def content_hash(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


@contextmanager
def keeping_edits(path: Path) -> Iterator[Path | None]:
    """For writing over an output of ours. If it may have been edited since, it yields the name of a copy of it.

    The file's format has no room for a checksum, so that goes into the microseconds of its modification time. Any
    edit breaks the match, and so does a disk that rounds times, which costs a needless copy and loses nothing.
    """

    def microseconds() -> int:
        return int(content_hash(path), 16) % 10**6

    copy = None
    if path.is_file() and path.stat().st_size and path.stat().st_mtime_ns // 1000 % 10**6 != microseconds():
        names = (path.with_name(f"{path.stem}.edited-{number}{path.suffix}") for number in itertools.count(1))
        copy = Path(shutil.copy2(path, next(name for name in names if not os.path.lexists(name))))
    yield copy
    status = path.stat()
    with suppress(OSError):  # some network disks refuse it
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns // 10**9 * 10**9 + 1000 * microseconds()))
