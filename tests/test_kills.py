"""An extraction that is killed or told to stop. FPKD_TEST_KILLS sets how many random kills are tried."""

import itertools
import os
import random
import signal
import sys
import threading
from pathlib import Path

import psutil
import pytest
from support.agreement import assert_agree
from support.calls import TURNS, extractor, write_calls
from support.processes import FORK, PATIENCE, forked, status_of

import fpkd
from fpkd.cache import memo, store
from fpkd.cache.store import ShardWriter
from fpkd.cli import main

KILLS = int(os.environ.get("FPKD_TEST_KILLS", 5))
SHARD_BYTES = 400
TURNS_A_SHARD = 7  # the most that it takes to fill one: a text feature has 64 bytes
STOP_SECONDS = 20
MODULES = ("core/files", "cache/shards", "cache/drafts", "pipeline/extract", "pipeline/workers/extractor")
WATCHED = {str(Path(fpkd.__file__).parent / f"{module}.py") for module in MODULES}


def traced(extract, kill_at=None):
    """Extracts with small shards, and dies at that line of those run in WATCHED. Counts the lines and the results."""
    lines, results = FORK.RawValue("i"), FORK.RawValue("i")

    def work():
        def on_line(frame, event, _):
            lines.value += 1
            if lines.value == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)
            return on_line

        def counting(*arguments, add=ShardWriter.add):
            results.value += 1
            add(*arguments)

        store.SHARD_BYTES, ShardWriter.add = SHARD_BYTES, counting
        sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename in WATCHED else None)
        extract()

    assert status_of(work) == (-signal.SIGKILL if kill_at else 0)
    return lines.value, results.value


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory, tiny_paper):
    folder = tmp_path_factory.mktemp("kills")
    extract = extractor(write_calls(folder / "calls"), tiny_paper, precision="float32")
    extract(cache=folder / "cache")  # which also imports all that a fork needs
    lines, _ = traced(lambda: extract(cache=folder / "traced"))
    return extract, fpkd.open_cache(folder / "cache"), lines


@pytest.mark.parametrize("seed", range(KILLS))
def test_after_a_kill_the_rerun_completes_agrees_and_loses_one_shard_at_most(uninterrupted, seed):
    extract, whole, lines = uninterrupted
    share = (seed + random.Random(seed).random()) / KILLS  # so that even a few kills cover the whole run
    _, results = traced(extract, 1 + int(share * lines))
    try:
        assert fpkd.open_cache().index == whole.index
    except fpkd.FpkdError as error:
        assert "is unfinished" in str(error) or not results

    rerun = extract()
    assert sum(rerun.reused.values()) >= results - TURNS_A_SHARD
    resumed = fpkd.open_cache()
    assert resumed.index == whole.index
    for modality in ("text", "audio"):
        assert_agree(resumed.features(modality).values, whole.features(modality).values)
    assert fpkd.cache_verify().unfinished == []
    fpkd.cache_prune(delete=True)
    assert list(Path("fpkd-cache").rglob("*.partial")) == []


def stopped(tiny_paper, number, owner, function, after):
    """Signals the command once `function` has run `after` times and hangs. Gives the processes that it had started."""
    manifest, hanging = write_calls(Path("calls")), FORK.Event()

    def work():
        calls, real = itertools.count(), getattr(owner, function)

        def hang(*arguments):
            if next(calls) < after:
                return real(*arguments)
            hanging.set()
            return threading.Event().wait()

        setattr(owner, function, hang)
        sys.argv = ["fpkd", "extract", "--dataset", str(manifest), "--encoders", str(tiny_paper), "--modalities=audio"]
        main()

    with forked(work) as process:
        assert hanging.wait(PATIENCE)
        children = psutil.Process(process.pid).children(recursive=True)
        os.kill(process.pid, number)
        process.join(STOP_SECONDS)
        assert process.exitcode == (-number if number == signal.SIGKILL else 128 + number)
    return children


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_every_finished_turn_and_leaves_no_process(tiny_paper, number):
    children = stopped(tiny_paper, number, ShardWriter, "add", after=10)
    assert children
    assert not any(map(is_running, children))
    result = fpkd.extract("calls/manifest.csv", encoders=tiny_paper, modalities="audio", check=True)
    assert (result.reused, result.pending) == ({"audio": 10}, {"audio": TURNS - 10})


def test_ctrl_c_does_not_wait_for_a_long_file_to_be_hashed(tiny_paper):
    assert stopped(tiny_paper, signal.SIGINT, memo, "content_hash", after=10) == []


def test_the_decoders_of_a_killed_extraction_end(tiny_paper):
    children = stopped(tiny_paper, signal.SIGKILL, ShardWriter, "add", after=10)
    assert children
    for _ in range(STOP_SECONDS * 10):
        psutil.wait_procs(children := list(filter(is_running, children)), timeout=0.1)
    assert children == []
