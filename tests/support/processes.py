"""Forked processes, which start at once as torch is already imported, and what Linux can deny them."""

import ctypes
import errno
import multiprocessing
import platform
import socket
import struct
from contextlib import contextmanager

import pytest
import torch

FORK = multiprocessing.get_context("fork")
PATIENCE = 120  # seconds, after which a process counts as hung
SYSTEM_CALLS = {"x86_64": {"socket": 41, "flock": 73}, "aarch64": {"socket": 198, "flock": 32}}.get(platform.machine())
linux_only = pytest.mark.skipif(platform.system() != "Linux" or not SYSTEM_CALLS, reason="it needs Linux's seccomp")

LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06  # seccomp's instructions
ALLOW, FAIL_WITH, TRAP = 0x7FFF0000, 0x50000, 0x30000  # and its verdicts


@contextmanager
def forked(work):
    def run():
        torch.set_num_threads(1)  # its threads do not survive a fork
        work()

    process = FORK.Process(target=run)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def status_of(work):
    """0 if it returns, and minus the signal's number if one ends it."""
    with forked(work) as process:
        process.join(PATIENCE)
        return process.exitcode


def obey_permissions():
    """Gives up the capabilities by which root writes to read-only files."""
    assert ctypes.CDLL(None).capset(struct.pack("Ii", 0x20080522, 0), bytes(24)) == 0


def deny_locks():
    """As on a file system that has none."""
    _filter("flock", [(RETURN, 0, 0, FAIL_WITH | errno.ENOLCK)])


def deny_network():
    """This process or a child gets SIGSYS on making an internet socket, whether in Python or in a compiled library."""
    families = [(JUMP_IF_EQUAL, 1, 0, socket.AF_INET), (JUMP_IF_EQUAL, 0, 1, socket.AF_INET6)]
    _filter("socket", [(LOAD, 0, 0, 16), *families, (RETURN, 0, 0, TRAP)])  # the first argument is at byte 16


def _filter(call, steps):
    steps = [(LOAD, 0, 0, 0), (JUMP_IF_EQUAL, 0, len(steps), SYSTEM_CALLS[call]), *steps, (RETURN, 0, 0, ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl, zero = ctypes.CDLL(None).prctl, ctypes.c_ulong(0)
    assert prctl(38, ctypes.c_ulong(1), zero, zero, zero) == 0  # PR_SET_NO_NEW_PRIVS
    assert prctl(22, ctypes.c_ulong(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0  # PR_SET_SECCOMP
