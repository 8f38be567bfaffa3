"""How much memory the features may take, and keeping what training frees at hand."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator
from pathlib import Path

import psutil

SHARE = 0.5  # of what is free; the rest is for the heads, their batches and other programs
OWN_GROUPS = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # from glibc's malloc.h
USUAL_PAD_BYTES, TRAINING_PAD_BYTES = 2**17, 2**28
LARGEST_HEAP_BYTES = 2**25  # a larger block always comes fresh from the system


def spare_bytes() -> float:
    """A container or a Slurm job sees the whole machine's free memory, and is killed at its control group's limit."""
    used = psutil.Process().memory_info().rss
    return SHARE * float(min([psutil.virtual_memory().available, *(limit - used for limit in _group_limits())]))


def _group_limits() -> Iterator[int]:
    """Of this process's control group and of those above it, in version 1 or 2."""
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        group, file = Path(name.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
        for path in (GROUPS / controllers / folder / file for folder in (group, *group.parents)):
            if path.exists() and (limit := path.read_text().strip()).isdigit():
                yield int(limit)


@contextlib.contextmanager
def reusing_memory() -> Iterator[None]:
    """glibc hands a step's arrays back to the system, and faulting them in again slows the next step."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    # Any call stops glibc from raising these two by itself, so they get the values at which it would end.
    mallopt(M_MMAP_THRESHOLD, LARGEST_HEAP_BYTES)
    mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_HEAP_BYTES)
    mallopt(M_TOP_PAD, TRAINING_PAD_BYTES)
    try:
        yield
    finally:
        mallopt(M_TOP_PAD, USUAL_PAD_BYTES)
