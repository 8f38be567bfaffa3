"""What this machine has: library versions, cores and memory."""

import contextlib
import importlib.metadata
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
    return SHARE * float(min([psutil.virtual_memory().available, *(limit - used for limit in _group_limits())]))


def _group_limits() -> Iterator[int]:
    """Of this process's control group and of those above it, in version 1 or 2."""
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        group, file = Path(name.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
        for path in (GROUPS / controllers / folder / file for folder in (group, *group.parents)):
            if path.exists() and (limit := path.read_text().strip()).isdigit():
                yield int(limit)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
