"""The decoder processes."""

import os

import pytest
import soundfile
from support.media import hum

from fpkd.cache.features import Cause
from fpkd.cache.turn import Clip
from fpkd.pipeline import decoding
from fpkd.pipeline.decoding import Decoders, Job


def job(path, turns=1):
    return Job(str(path), {f"{path.stem}{number}": Clip(str(path)) for number in range(turns)}, None)


@pytest.fixture
def sound(tmp_path):
    soundfile.write(tmp_path / "good.wav", hum(), 16000)
    return tmp_path / "good.wav"


def test_a_decoder_that_hangs_costs_its_own_file_alone(tmp_path, sound, monkeypatch):
    os.mkfifo(tmp_path / "stuck.wav")  # opening it waits for ever
    monkeypatch.setattr(decoding, "TIMEOUT_SECONDS", 5)
    with Decoders([job(tmp_path / "stuck.wav"), job(sound)], 1) as decoders:
        results = dict(decoders)
    assert results["stuck0"].cause == Cause.DECODER_FAILED
    assert len(results["good0"]) == 16000


def test_leaving_early_ends_every_process(sound):
    with Decoders([job(sound, 200), job(sound, 200)], 2) as decoders:
        next(iter(decoders))
    assert [process.poll() is not None for process in decoders._processes] == [True, True]
