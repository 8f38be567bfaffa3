"""What this machine has: library versions, cores and memory."""

import contextlib
import importlib.metadata
import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path

SHARE = 0.5  # of what is free; the rest is for the heads, their batches and other programs
OWN_GROUPS = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")


def library_versions(*libraries: str) -> dict[str, str]:
    """Python's, and those of the named libraries that are installed."""
    versions = {"python": platform.python_version()}
    for name in libraries:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def spare_bytes() -> float:
    """A container or a Slurm job sees the whole machine's free memory, and is killed at its control group's limit."""
    import psutil  # which --help does without

    used = psutil.Process().memory_info().rss
    return SHARE * float(min([psutil.virtual_memory().available, *(limit - used for limit in _memory_limits())]))


def usable_cores() -> int:
    """A container sees all of the machine's cores, and is paused whenever it has used up its quota of their time."""
    seen = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([seen, *_core_limits()])


def _memory_limits() -> Iterator[int]:
    for group in _groups("memory"):
        yield from _numbers(group, "memory.max", "memory.limit_in_bytes")


def _core_limits() -> Iterator[int]:
    for group in _groups("cpu"):
        if len(found := _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")) == 2:
            quota, period = found
            yield math.ceil(quota / period)


def _groups(controller: str) -> Iterator[Path]:
    """This process's control group and those above it, in version 1 or 2."""
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (GROUPS / (controllers and controller) / folder for folder in (group, *group.parents))


def _numbers(group: Path, *files: str) -> list[int]:
    """Where there is no limit, a file says "max" or -1."""
    words = []
    for file in files:
        with contextlib.suppress(OSError):
            words += (group / file).read_text().split()
    return [int(word) for word in words if word.isdigit()]
