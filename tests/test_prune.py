"""`fpkd cache prune`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support.caches import make
from support.calls import contents
from support.commands import Ran

import fpkd
from fpkd.cache.folder import Cache
from fpkd.core.features import Absent, Cause


@pytest.fixture
def made():
    """30 turns in use. Unused: 30 features of an older model, and 4 of turns that were edited since."""
    made = make(5, modalities=["text"])
    made.write("fpkd-cache", model="older")
    made.write("fpkd-cache")
    made.values["text"][:4] += 1
    made.write("fpkd-cache")
    return made


def stores():
    """The one in use, and the older model's."""
    return (
        Cache("fpkd-cache").store({"modality": "text", "model": m, "precision": "float32"}) for m in ("noise", "older")
    )


def test_prune_shows_what_is_unused_and_deletes_it_only_when_told(made):
    current, older = stores()
    current.write({"quiet": Absent(Cause.SILENT)})
    before = contents()
    preview = Ran("cache", "prune").out
    assert "Nothing has been deleted" in preview
    assert str(older.folder) in preview
    assert contents() == before

    removals = Ran("cache", "prune", "--delete", "--json").json["removals"]
    assert {folder: r["features"] for folder, r in removals.items()} == {str(current.folder): 4, str(older.folder): 30}
    assert not older.folder.exists()
    current.refresh()
    assert (set(current.rows), list(current.absent)) == (set(fpkd.open_cache().index.columns["text"].keys), ["quiet"])
    np.testing.assert_array_equal(fpkd.open_cache().features("text").values, made.values["text"].astype(np.float16))
    assert fpkd.cache_prune().removals == {}


def test_prune_leaves_other_files_and_all_behind_a_link(made, tmp_path):
    current, older = stores()
    (shard,) = older.folder.glob("*.h5")
    outside = shutil.copytree(older.folder, tmp_path / "outside")
    links = [Path(f"fpkd-cache/features/text-{'0' * 16}"), older.folder / f"{'1' * 32}-{'1' * 32}.h5"]
    links[0].symlink_to(outside)
    links[1].symlink_to(outside / shard.name)
    foreign = [older.folder / "mine.h5", current.folder / "notes.txt", Path("fpkd-cache/.mine.partial")]
    foreign.append(Path("fpkd-cache/features/text-backup", shard.name))
    for path in foreign:
        path.parent.mkdir(exist_ok=True)
        shutil.copy(shard, path)
    partial = shutil.copy(shard, current.folder / f".{'2' * 32}.partial")
    before = contents(outside)

    assert len(fpkd.cache_prune(delete=True).notices) == len(links)
    assert (shard.exists(), partial.exists()) == (False, False)
    assert all(path.exists() for path in foreign + links)
    assert contents(outside) == before


def test_prune_refuses_a_folder_that_is_no_cache(made):
    Path("fpkd-cache/fpkd-cache.json").unlink()
    with pytest.raises(fpkd.FpkdError, match="There is no cache"):
        fpkd.cache_prune(delete=True)
