"""The collector is left as it was found."""

import gc
import weakref

import pytest

from fpkd.core.garbage import lasting_objects


class Loop:
    def __init__(self):
        self.itself = self


def test_garbage_is_still_collected_afterwards_also_after_an_error():
    with pytest.raises(ZeroDivisionError), lasting_objects():
        loop = weakref.ref(Loop())
        assert not gc.isenabled()
        raise ZeroDivisionError
    assert gc.isenabled()
    gc.collect()
    assert loop() is None


def test_a_collector_that_is_off_stays_off():
    gc.disable()
    try:
        with lasting_objects():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()
