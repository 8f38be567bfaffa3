"""Damage to the cache is noticed, named and mended."""

from pathlib import Path

import numpy as np
import pytest
from support.caches import make
from support.calls import QUICK_FIT, TURNS, contents, extractor, write_calls
from support.commands import Ran

import fpkd
from fpkd.cache import store
from fpkd.cache.index import Index
from fpkd.cache.shards import shards_in
from fpkd.cache.store import Store
from fpkd.core.features import Absent, Cause, Feature

TURNS_A_SHARD = 8


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1 << place % 8]) + content[place + 1 :]


def flip_a_feature(shard):
    values, _ = fpkd.open_cache().features("text")
    content = shard.read_bytes()
    shard.write_bytes(flipped(content, max(content.find(row.tobytes()) for row in values) + 5))


def truncate(shard):
    shard.write_bytes(shard.read_bytes()[:-20])


@pytest.fixture
def extract(tmp_path, tiny_paper, monkeypatch):
    """Has been run once, and gave three shards."""
    monkeypatch.setattr(store, "SHARD_BYTES", TURNS_A_SHARD * 64)
    extract = extractor(write_calls(tmp_path / "calls"), tiny_paper, modalities="text")
    extract()
    return extract


def test_a_flip_of_any_byte_of_a_shard_is_noticed_on_reading(tmp_path):
    fingerprint = {"modality": "text"}
    written = Store(tmp_path, fingerprint)
    written.write({key: Feature(np.ones((2, 8), np.float16)) for key in "ab"} | {"c": Absent(Cause.SILENT)})
    (shard,) = shards_in(written.folder)
    content = shard.read_bytes()
    for place in range(len(content)):
        shard.write_bytes(flipped(content, place))
        with pytest.raises(fpkd.FpkdError, match=f"{shard.name} is damaged"):
            Store(tmp_path, fingerprint).read(["a", "b"])


def test_a_flip_of_any_byte_of_an_index_is_noticed():
    path = Path(make(1, 2).write("fpkd-cache"), "extractions/made/noise.json")
    content = path.read_bytes()
    for place in range(len(content)):
        path.write_bytes(flipped(content, place))
        with pytest.raises(fpkd.FpkdError, match=r"noise\.json is damaged"):
            Index.read(path)


@pytest.mark.parametrize("find", [fpkd.cache_verify, lambda: fpkd.fit(**QUICK_FIT)], ids=["verify", "fit"])
@pytest.mark.parametrize(("damage", "lost"), [(flip_a_feature, 1), (truncate, TURNS_A_SHARD)])
def test_the_next_extract_recomputes_only_what_was_lost(extract, damage, lost, find):
    before = fpkd.open_cache().features("text").values
    shard, *others = Path("fpkd-cache").rglob("*.h5")
    damage(shard)
    with pytest.raises(fpkd.FpkdError, match=f"(?s){shard.name}.*Run `fpkd extract` again"):
        find()
    assert extract().encoded == {"text": lost}
    assert fpkd.cache_verify().faults == {}
    assert [path.exists() for path in (shard, *others)] == [False, True, True]
    np.testing.assert_allclose(fpkd.open_cache().features("text").values, before, atol=0.05)


def test_extract_notices_a_shard_that_does_not_open(extract):
    truncate(next(Path("fpkd-cache").rglob("*.h5")))
    assert extract().encoded == {"text": TURNS_A_SHARD}
    assert fpkd.cache_verify().shards == TURNS // TURNS_A_SHARD


def test_a_shard_that_is_restored_from_a_copy_is_kept(extract):
    before, shard = contents(), next(Path("fpkd-cache").rglob("*.h5"))
    truncate(shard)
    with pytest.raises(fpkd.FpkdError, match="is damaged"):
        fpkd.open_cache().features("text")
    shard.write_bytes(before[shard])
    assert extract().encoded == {"text": 0}
    receipt = next(path for path in before if path.suffix == ".receipt")  # which holds the shard's times
    assert contents() | {receipt: before[receipt]} == before


def test_verify_names_each_fault_and_exits_with_an_error(extract):
    assert "3 shards of 1 extraction, and found 0 faults" in Ran("cache", "verify").out
    longer, gone, _ = Path("fpkd-cache").rglob("*.h5")
    longer.write_bytes(longer.read_bytes() + b"\0")  # which HDF5 would not notice
    gone.unlink()
    ran = Ran("cache", "verify", "--json", status=1)
    assert ran.json["faults"] == {
        str(longer): "damaged",
        "fpkd-cache/extractions/calls-manifest/tiny.json": f"no shard has the text of {TURNS_A_SHARD} turns",
    }
    assert "Traceback" not in ran.err
    assert extract().encoded == {"text": TURNS_A_SHARD}
    assert fpkd.cache_verify().faults == {}


def test_a_damaged_index_is_written_again_from_the_features(extract):
    path = Path("fpkd-cache/extractions/calls-manifest/tiny.json")
    path.write_bytes(path.read_bytes().replace(b'"label":"joy"', b'"label":"jox"', 1))
    for command in (fpkd.fit, fpkd.cache_verify, lambda: fpkd.cache_prune(delete=True)):
        with pytest.raises(fpkd.FpkdError, match=r"(?s)tiny\.json.*Run `fpkd extract` again"):
            command()
    assert extract().reused == {"text": TURNS}
    assert fpkd.open_cache().turns[0].label == "joy"
