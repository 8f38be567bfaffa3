"""The decoder processes."""

import os
import time

import psutil
import pytest
import soundfile
from support.calls import write_calls
from support.media import hum
from support.processes import FORK, PATIENCE, forked

import fpkd
from fpkd.core.features import Absent, Cause
from fpkd.core.turns import Clip
from fpkd.pipeline.workers import decoding
from fpkd.pipeline.workers.decoding import DecoderPool, Job


def job(path, turns=1):
    return Job(str(path), {f"{path.stem}{number}": Clip(str(path)) for number in range(turns)}, None)


def decoder_processes():
    return set(psutil.Process().children())


@pytest.fixture
def sound(tmp_path):
    soundfile.write(tmp_path / "good.wav", hum(), 16000)
    return tmp_path / "good.wav"


def test_a_decoder_that_hangs_costs_its_own_file_alone(tmp_path, sound, monkeypatch):
    os.mkfifo(tmp_path / "stuck.wav")  # opening it waits for ever
    monkeypatch.setattr(decoding, "TIMEOUT_SECONDS", 5)
    with DecoderPool(1).decode([job(tmp_path / "stuck.wav"), job(sound)]) as decoders:
        results = dict(decoders)
    assert results["stuck0"].cause == Cause.DECODER_FAILED
    assert len(results["good0"]) == 16000


def test_leaving_early_ends_every_process(sound):
    before = decoder_processes()
    with DecoderPool(2).decode([job(sound, 200), job(sound, 200)]) as decoders:
        next(iter(decoders))
        running = decoder_processes()
    assert len(running - before) == 2
    assert decoder_processes() <= before


def test_a_pool_keeps_its_process_until_it_is_closed(sound):
    before, pool = decoder_processes(), DecoderPool(1)
    seen = []
    for _ in range(2):
        with pool.decode([job(sound)]) as decoders:
            assert len(dict(decoders)["good0"]) == 16000
        seen.append(decoder_processes() - before)
    assert len(seen[0]) == 1
    assert seen[0] == seen[1]
    pool.close()
    assert decoder_processes() <= before


def test_a_crash_in_a_long_file_costs_the_turn_in_hand(sound):
    before = decoder_processes()
    with DecoderPool(1).decode([job(sound, 200)]) as decoders:
        results = iter(decoders)
        first = [next(results)]
        (process,) = decoder_processes() - before
        process.kill()
        found = dict([*first, *results])
    assert len(found) == 200
    assert [result.cause for result in found.values() if isinstance(result, Absent)] == [Cause.DECODER_FAILED]


def test_a_decoder_that_hangs_ends_with_its_parent(tmp_path, sound):
    os.mkfifo(tmp_path / "stuck.wav")
    started = FORK.Event()

    def work():
        with DecoderPool(1).decode([job(sound), job(tmp_path / "stuck.wav")]) as decoders:
            for _ in decoders:
                time.sleep(0.2)  # for the next job to reach the decoder
                started.set()

    with forked(work) as parent:
        assert started.wait(PATIENCE)
        (decoder,) = psutil.Process(parent.pid).children()
    assert not psutil.wait_procs([decoder], 10)[1] or decoder.status() == psutil.STATUS_ZOMBIE


BROKEN = {
    "call": "import av\ndef fail(*_, **__): raise TypeError('open() has changed')\nav.open = fail",
    "start": "import sys\nsys.modules['av'] = None",
}


@pytest.mark.parametrize(
    ("kind", "message"), [("call", r"decoding \S+wav:\n  TypeError: open\(\) has changed"), ("start", "import of av")]
)
def test_a_fault_in_a_library_stops_at_once_and_is_not_blamed_on_the_files(
    kind, message, tmp_path, tiny_paper, monkeypatch
):
    (tmp_path / "sitecustomize.py").write_text(BROKEN[kind])
    monkeypatch.syspath_prepend(tmp_path)  # which the decoders inherit
    with pytest.raises(fpkd.FpkdError, match=f"(?s){message}.*not in your files") as error:
        fpkd.extract(write_calls(tmp_path / "calls"), encoders=tiny_paper, modalities="audio")
    assert "Traceback" in error.value.__notes__[0]
    assert not list(tmp_path.rglob("*.h5")) + list(tmp_path.rglob("*.masked.csv"))


def test_a_title_that_is_not_utf_8_does_not_matter(sound):
    with soundfile.SoundFile(sound, "w", 16000, 1) as file:
        file.title = "cafe"
        file.write(hum())
    sound.write_bytes(sound.read_bytes().replace(b"cafe", b"caf\xe9"))
    with DecoderPool(1).decode([job(sound)]) as decoders:
        assert len(dict(decoders)["good0"]) == 16000
