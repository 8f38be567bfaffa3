"""How many decoders there are, how they share a long video, and how far they work ahead of the encoders."""

import os
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile
import torch
from support.calls import TURNS, write_calls
from support.media import ANNA, hum, numbered, scene, write_media
from support.models import write_encoders
from support.processes import PATIENCE

import fpkd
from fpkd.core import machine
from fpkd.core.features import Cause
from fpkd.core.turns import Clip
from fpkd.pipeline.workers import decoding, extractor
from fpkd.pipeline.workers.decoder import decode, divide
from fpkd.pipeline.workers.decoding import DecoderPool, Job, jobs_for

GPU = torch.device("cuda")
EACH_SECOND = {"g": "25", "sc_threshold": "0", "bf": "2"}
replies = []


@pytest.fixture
def noted(monkeypatch):
    """Notes the process that each decoded turn came from."""

    def receive(process, real=decoding._receive):
        if type(reply := real(process)) is tuple:
            replies.append(process.pid)
        return reply

    replies.clear()
    monkeypatch.setattr(decoding, "_receive", receive)


def wait_for_replies(count):
    deadline = time.monotonic() + PATIENCE
    while len(replies) < count:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def turns_in(path, count, seconds):
    return {str(n): Clip(str(path), n * seconds, (n + 0.8) * seconds) for n in range(count)}


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Writes the files of a control group, on a machine with 64 cores."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(machine, "GROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_GROUPS", tmp_path / "own")

    def write(line, files):
        for name, content in {"own": line, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write


@pytest.mark.parametrize(
    ("line", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/pod/own", {"pod/cpu.max": "250000 100000", "pod/own/cpu.max": "800000 100000"}, 3),
        ("3:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_a_containers_quota_limits_the_cores(container, line, files, cores):
    container(line, files)
    assert machine.usable_cores() == cores


def test_a_gpu_has_a_decoder_for_each_core_that_there_is_memory_for(container, monkeypatch):
    container("0::/", {"memory.max": psutil.Process().memory_info().rss + 1_500_000_000})
    small = extractor.decoders_beside(GPU)
    assert small.size <= 2
    assert 0 < small.bytes_ahead < 100e6
    monkeypatch.setattr(extractor, "spare_bytes", lambda: 100e9)
    assert [extractor.decoders_beside(GPU, sharers).size for sharers in (1, 4, 100)] == [64, 16, 1]


@pytest.mark.parametrize(
    ("name", "options", "sizes"),
    [
        ("a.mp4", EACH_SECOND, [6, 3, 3]),
        ("a.avi", EACH_SECOND, [6, 3, 3]),
        ("a.mp4", EACH_SECOND | {"g": "999"}, [12]),
        ("a.h264", EACH_SECOND, [12]),  # which has no times, and is decoded from its start
    ],
)
def test_a_video_is_divided_only_at_key_frames(tmp_path, name, options, sizes):
    write_media(path := tmp_path / name, [numbered(n) for n in range(100)], options=options)
    clips = {str(n): Clip(str(path), 0.1 + n / 3, 0.3 + n / 3) for n in reversed(range(12))}
    parts = divide(Job(str(path), clips, 2, parts=3)).keys
    assert list(map(len, parts)) == sizes
    assert sorted(int(key) for keys in parts for key in keys) == list(range(12))


def test_decoders_share_a_long_video_and_give_the_same_crops(tmp_path, noted):
    write_media(path := tmp_path / "a.mp4", [scene((ANNA, 100 + 2 * n, 70)) for n in range(100)], options=EACH_SECOND)
    (broken := tmp_path / "b.mp4").write_bytes(bytes(999))
    clips = turns_in(path, 12, 0.33)
    pool = DecoderPool(2)
    with pool.decode(jobs_for(clips, 2)) as decoders:
        found = dict(decoders)
    assert len(set(replies)) == 2
    for key, strip in decode(Job(str(path), clips, 2)):
        assert strip.mask.all()
        np.testing.assert_array_equal(found.pop(key).crops, strip.crops)
    assert not found
    with pool.decode(jobs_for(turns_in(broken, 12, 1), 2)) as decoders:
        assert [result.cause for _, result in decoders] == [Cause.CORRUPT] * 12
    pool.close()


def test_a_video_that_hangs_while_it_is_divided_holds_up_no_decoder(tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "stuck.mp4")
    monkeypatch.setattr(decoding, "TIMEOUT_SECONDS", 0.2)
    with DecoderPool(2).decode(jobs_for(turns_in(tmp_path / "stuck.mp4", 12, 1), 2)) as decoders:
        assert [result.cause for _, result in decoders] == [Cause.DECODER_FAILED] * 12


def test_decoders_work_ahead_in_order_and_in_bounded_memory(tmp_path, noted):
    soundfile.write(path := tmp_path / "a.wav", hum(0.1), 16000)
    first, second, third = (jobs_for({f"{name}{n}": Clip(str(path)) for n in range(80)}) for name in "abc")
    before, pool = set(psutil.Process().children()), DecoderPool(1, 50 * hum(0.1).astype(np.float32).nbytes)
    for jobs in (first, second, third):
        pool.expect(jobs)
    for jobs, ahead in ((first, 51), (second, 80 + 51)):  # one more waits for room
        wait_for_replies(ahead)
        time.sleep(0.2)
        assert len(replies) == ahead
        with pool.decode(jobs) as decoders:
            assert dict(decoders).keys() == jobs[0].clips.keys()
    assert len(set(replies)) == 1
    with pool.decode(first) as decoders:  # which was not expected
        assert dict(decoders).keys() == first[0].clips.keys()
    pool.expect(third)
    pool.close()
    assert set(psutil.Process().children()) <= before


class Waiting:
    """An encoder that starts once all the sound is decoded."""

    def __init__(self, checkpoint, settings, runtime):
        wait_for_replies(TURNS)

    def encode(self, inputs):
        return ((key, [1.0]) for key, _ in inputs)


class Interrupted(Waiting):
    def encode(self, inputs):
        raise KeyboardInterrupt


def test_sound_is_decoded_while_text_is_encoded(noted):
    manifest, before = write_calls(Path("calls")), set(psutil.Process().children())

    def extract(text):
        replies.clear()
        encoders = write_encoders(Path("own.toml"), "default", text=f"{__name__}:{text}", audio=f"{__name__}:Waiting")
        return fpkd.extract(manifest, encoders=encoders)

    with pytest.raises(KeyboardInterrupt):
        extract("Interrupted")
    assert set(psutil.Process().children()) <= before
    assert extract("Waiting").encoded == {"text": TURNS, "audio": TURNS}
    assert all(turn.soundprint for turn in fpkd.open_cache().turns)
    assert len(replies) == TURNS
