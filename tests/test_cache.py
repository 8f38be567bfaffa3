import os
import tempfile
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support.caches import make
from support.commands import Ran

import fpkd
from fpkd.cache.index import Column, Index, Source
from fpkd.cache.memo import FileMemo
from fpkd.cache.store import ShardWriter, Store
from fpkd.core.features import Absent, Cause, Feature, if_finite
from fpkd.core.turns import Clip, Turn

FINGERPRINT = {"modality": "video"}
FEATURES = st.builds(
    Feature, arrays(np.float16, (2, 3, 4), elements=st.floats(-6e4, 6e4, width=16)), arrays(np.bool_, 2)
)
ABSENCES = st.builds(Absent, st.sampled_from(Cause), st.text(st.characters(codec="utf-8", min_codepoint=1)))
WORDS, SECONDS = st.text(max_size=8), st.floats(0, 1e5)
CLIPS = st.none() | st.builds(Clip, WORDS, SECONDS, st.none() | SECONDS, st.none() | st.tuples(*[st.floats(0, 1)] * 4))
TURNS = st.builds(Turn, *[WORDS] * 4, CLIPS, CLIPS, st.none() | WORDS, extra=st.dictionaries(WORDS, WORDS, max_size=2))


@given(st.lists(st.lists(FEATURES | ABSENCES, min_size=1, max_size=5), min_size=1, max_size=3), st.randoms())
def test_round_trip(shards, random):
    with tempfile.TemporaryDirectory() as folder:
        written = {}
        for number, results in enumerate(shards):
            shard = {f"{number}-{place}": result for place, result in enumerate(results)}
            Store(Path(folder), FINGERPRINT).write(shard)
            written |= shard
        store = Store(Path(folder), FINGERPRINT)
        assert store.absent == {key: result for key, result in written.items() if isinstance(result, Absent)}
        keys = random.choices([None, *(key for key in written if key not in store.absent)], k=9)
        for key, values, mask in zip(keys, *store.read(keys), strict=True):
            assert mask.tolist() == written[key].mask.tolist() if key else not mask.any()
            assert key is None or np.array_equal(values, written[key].values)


@given(st.lists(st.tuples(TURNS, WORDS | ABSENCES), max_size=4), WORDS)
def test_round_trip_of_an_index(rows, name):
    column = Column(FINGERPRINT, {"layers": None}, {}, [entry for _, entry in rows])
    index = Index(name, name, Source("manifest", name, [name]), [turn for turn, _ in rows], {"video": column})
    with tempfile.TemporaryDirectory() as folder:
        index.write(Path(folder, "index.json"))
        assert Index.read(Path(folder, "index.json")) == index


@pytest.fixture
def shard(tmp_path):
    store = Store(tmp_path, FINGERPRINT)
    store.write({"a": Feature(np.full((4, 64), 1.5, np.float16)), "b": Absent(Cause.SILENT)})
    return next(store.folder.glob("*.h5"))


def test_a_shard_opens_in_plain_h5py_with_checksums(shard):
    with h5py.File(shard) as file:
        assert file["keys"][()].tolist() == [b"a"]
        assert (file["features"][0] == 1.5).all()
        assert all(table.fletcher32 for table in file.values())


def test_only_the_wanted_rows_are_read(tmp_path):
    store = Store(tmp_path, FINGERPRINT)
    store.write(
        {key: Feature(np.full((4, 64), value, np.float16)) for key, value in {"a": 1, "b": 1.5, "c": 2}.items()}
    )
    (shard,) = store.folder.glob("*.h5")
    shard.write_bytes(shard.read_bytes().replace(b"\0>" * 256, bytes(512)))  # the row of "b"
    assert store.read(["c", "a"])[0][:, 0, 0].tolist() == [2, 1]
    assert store.read([None])[0].shape == (1, 4, 64)
    with pytest.raises(fpkd.FpkdError, match="is damaged"):
        store.read(["b"])


def test_a_reader_carries_on_when_its_shard_is_replaced(shard, tmp_path):
    store = Store(tmp_path, FINGERPRINT)
    Store(tmp_path, FINGERPRINT).discard({"b"})
    assert not shard.exists()
    assert (store.read(["a"])[0] == 1.5).all()


def test_nothing_infinite_is_stored_and_an_interruption_loses_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), ShardWriter(Store(tmp_path, FINGERPRINT)) as writer:
        writer.add("good", Feature(np.ones((1, 2), np.float16)))
        writer.add("bad", if_finite(Feature(np.array([[1, np.inf]], np.float16))))
        raise KeyboardInterrupt
    store = Store(tmp_path, FINGERPRINT)
    assert (list(store.rows), store.absent["bad"].cause) == (["good"], Cause.NOT_FINITE)


def test_a_file_is_read_again_only_when_it_changes(tmp_path):
    path = tmp_path / "clip"
    path.write_bytes(b"one")
    memo = FileMemo(tmp_path / "memo.json")
    assert memo.recall(path, "content", lambda name: Path(name).read_text()) == "one"
    memo.save()
    memo = FileMemo(tmp_path / "memo.json")
    assert memo.recall(path, "content", pytest.fail) == "one"

    before = path.stat()
    (tmp_path / "new").write_bytes(b"two")
    os.utime(tmp_path / "new", ns=(before.st_atime_ns, before.st_mtime_ns))
    (tmp_path / "new").replace(path)
    assert memo.recall(path, "content", lambda name: Path(name).read_text()) == "two"


def test_an_extraction_is_found_by_name_and_never_guessed():
    for dataset in ("calls-manifest", "calls-extra", "meld"):
        make(5).write("fpkd-cache", dataset)
    assert fpkd.open_cache(dataset="meld").index.dataset == "meld"
    assert fpkd.open_cache(dataset="calls/manifest.csv", encoders="conf/noise.toml").index.dataset == "calls-manifest"
    with pytest.raises(fpkd.FpkdError, match=r"(?s)Several extractions match.*calls-extra.*calls-manifest [^\n]*$"):
        fpkd.open_cache(dataset="calls")
    with pytest.raises(fpkd.FpkdError, match=r"(?s)No extraction matches.*--dataset meld --encoders noise"):
        fpkd.open_cache(encoders="small")


def test_open_cache_gives_arrays_and_masks():
    made = make(5)
    made.absent = {"audio": {1}}
    audio = fpkd.open_cache(made.write("fpkd-cache")).features("audio")
    assert audio.present[:3].tolist() == [True, False, True]
    np.testing.assert_array_equal(audio.values[2], made.values["audio"][2].astype(np.float16))


def test_a_torch_dataset():
    made = make(5)
    made.absent = {"audio": {25}}
    made.change([24], label=None)
    extraction = fpkd.open_cache(made.write("fpkd-cache"))
    (batch,) = torch.utils.data.DataLoader(extraction.dataset("test", modalities="audio"), batch_size=32)
    assert (batch["turn"].tolist(), batch["label"].tolist()) == (list(range(25, 30)), made.labels[25:].tolist())
    assert batch["audio_mask"].any(1).tolist() == [False, True, True, True, True]
    np.testing.assert_array_equal(batch["audio"][1:], made.values["audio"][26:].astype(np.float16))
    assert extraction.dataset()[24]["label"] == -1


def test_export():
    made = make(5)
    made.absent = {"video": {3}}
    made.write("fpkd-cache")
    assert "30 x 4 x 4 x 64" in Ran("cache", "export", "--modalities", "text,video").out
    arrays = dict(np.load("features.npz", allow_pickle=False))
    assert "audio" not in arrays
    assert arrays["classes"][arrays["label"]].tolist() == [turn.label for turn in made.turns]
    assert (arrays["id"][29], arrays["split"][29], arrays["video_mask"][3].any()) == ("t29", "test", False)
    np.testing.assert_array_equal(arrays["text"], made.values["text"].astype(np.float16))
    with pytest.raises(fpkd.FpkdError, match="already exists"):
        fpkd.cache_export("features.npz")


def test_open_cache_fails(tmp_path):
    with pytest.raises(fpkd.FpkdError, match="There is no cache at fpkd-cache"):
        fpkd.open_cache()
    (tmp_path / "fpkd-cache.json").write_text('{"format": 99}')
    with pytest.raises(fpkd.FpkdError, match=r"has format 99.*Upgrade fpkd"):
        fpkd.open_cache(tmp_path)


def test_export_holds_a_piece_at_a_time_and_writes_what_numpy_would(monkeypatch):
    made = make(100)
    made.absent = {"video": set(range(50))}
    made.write("fpkd-cache")
    extraction = fpkd.open_cache()
    monkeypatch.setattr("fpkd.cache.export.PIECE_BYTES", 2**16)
    peaks = []
    for modalities in ("text", "video"):
        tracemalloc.start()
        fpkd.cache_export(f"{modalities}.npz", modalities=modalities)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    values, mask = extraction.features("video")
    assert peaks[1] - peaks[0] < values.nbytes / 2
    np.savez("whole.npz", **dict(np.load("video.npz")) | {"video": values, "video_mask": mask})
    assert Path("video.npz").read_bytes() == Path("whole.npz").read_bytes()
