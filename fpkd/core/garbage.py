"""Sparing Python's garbage collector the objects that are made to last."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

FROZEN_BY_PYTHON = 1000  # 3.12 puts a few hundred immortal objects there


@contextmanager
def lasting_objects() -> Iterator[None]:
    """For importing torch or loading a model. What is made counts as old, so only a full collection looks at it."""
    if not gc.isenabled() or gc.get_freeze_count() > FROZEN_BY_PYTHON:  # the program manages its collector itself
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # into the oldest generation
        gc.enable()
