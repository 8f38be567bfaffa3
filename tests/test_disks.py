"""Disks that are full, read-only or without locks."""

import fcntl
import resource
from pathlib import Path

import pytest
from support.caches import make
from support.calls import QUICK_FIT, TURNS, contents, extractor, write_calls
from support.processes import deny_locks, linux_only, obey_permissions, status_of

import fpkd
from fpkd.cache.store import Store

pytestmark = linux_only


@pytest.fixture
def extract(tmp_path, tiny_paper):
    return extractor(write_calls(tmp_path / "calls"), tiny_paper, modalities="text")


def test_a_disk_that_fills_up_stops_the_extraction_and_keeps_its_shards(extract):
    def work():
        def filling(*arguments, write=Store.write):
            write(*arguments)
            resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))  # a write now fails part of the way through

        Store.write, fpkd.cache.store.SHARD_BYTES = filling, 10 * 64
        with pytest.raises(fpkd.FpkdError, match=r"Can't write to .*/features/text-.* Make room and run"):
            extract()

    assert status_of(work) == 0
    assert list(Path("fpkd-cache").rglob("*.partial")) == []
    with pytest.raises(fpkd.FpkdError, match="is unfinished"):
        fpkd.fit()
    assert (extract().reused, fpkd.cache_verify().faults) == ({"text": 10}, {})


def test_a_read_only_cache_serves_all_that_only_reads(extract):
    cache = Path(make(10).write("fpkd-cache"))
    shard = next(cache.glob("features/audio-*/*.h5"))
    shard.write_bytes(shard.read_bytes()[:-1])
    before = contents()

    def work():
        for path in [cache, *cache.rglob("*")]:
            path.chmod(0o555)
        obey_permissions()
        assert fpkd.fit(modalities="text,video", seeds=1, epochs=1, head="linear").test.turns == 12
        assert fpkd.cache_info()["extractions"][0]["turns"] == 60
        with pytest.raises(fpkd.FpkdError, match="Where the cache can be written, run `fpkd cache verify`"):
            fpkd.fit()
        with pytest.raises(fpkd.FpkdError, match="has 2 faults"):
            fpkd.cache_verify()
        with pytest.raises(fpkd.FpkdError, match=r"Can't write to fpkd-cache.*: Permission denied"):
            extract()

    assert status_of(work) == 0
    assert contents() == before


def test_nothing_needs_a_lock(extract, monkeypatch):
    monkeypatch.delenv("HDF5_USE_FILE_LOCKING", raising=False)

    def work():
        deny_locks()
        with open("calls/manifest.csv") as file, pytest.raises(OSError, match="No locks"):
            fcntl.flock(file, fcntl.LOCK_SH)
        assert extract().encoded == {"text": TURNS}
        fpkd.fit(**QUICK_FIT)
        fpkd.cache_forget(dialogue="d0", delete=True)
        fpkd.cache_prune(delete=True)
        assert fpkd.cache_verify().shards == 1

    assert status_of(work) == 0
