"""An unchanged `extract` plans nothing, and any change makes it plan again."""

import dataclasses
import os
import shutil
from pathlib import Path

import pytest
import soundfile
from support.calls import TURNS, edit, extractor, write_calls
from support.models import save_model, write_encoders

import fpkd
from fpkd.cache.folder import Cache
from fpkd.core.errors import IncompleteError
from fpkd.core.log import Log
from fpkd.core.turns import Clip
from fpkd.pipeline.soundprints import _decoded

INDEX = Path("fpkd-cache/extractions/calls-manifest/own.json")


@pytest.fixture
def manifest(tmp_path):
    manifest = write_calls(tmp_path / "calls")
    (manifest.parent / "0.wav").rename("kept.wav")
    return manifest


@pytest.fixture
def extract(manifest, tiny_model, tmp_path):
    models = {"text": shutil.copytree(tiny_model("roberta"), tmp_path / "roberta"), "audio": tiny_model("data2vec")}
    return extractor(manifest, write_encoders(tmp_path / "own.toml", **models))


def is_repeated(extract):
    """Whether it leaves the index alone, which an extraction that plans never does."""
    before = INDEX.stat()
    extract()
    return (INDEX.stat().st_ino, INDEX.stat().st_ctime_ns) == (before.st_ino, before.st_ctime_ns)


def text_shard():
    return next(Path("fpkd-cache/features").glob("text-*/*.h5"))


def test_a_repeated_extraction_reports_what_a_planned_one_does(extract):
    extract()
    assert is_repeated(extract)
    repeated = extract()
    assert (repeated.reused, repeated.masked_list.exists()) == ({"text": TURNS, "audio": TURNS - 1}, True)
    for content in ("", "[]", INDEX.with_suffix(".receipt").read_text().replace('file": 1', 'file": 2')):
        INDEX.with_suffix(".receipt").write_text(content)
        assert dataclasses.replace(extract(), seconds=repeated.seconds) == repeated
    fpkd.cache_forget(dialogue=fpkd.open_cache().turns[0].dialogue, delete=True)
    assert not Cache("fpkd-cache").receipts()


def test_each_change_of_an_input_is_noticed(extract, manifest, tmp_path):
    def encoded(**options):
        counts = extract(**options).encoded
        return counts["text"], counts["audio"]

    extract()
    edit(manifest, "joy", "awe")
    assert (encoded(), fpkd.open_cache().classes) == ((0, 0), ["anger", "awe"])
    edit(manifest, "Line 23.", "Line 32.")
    assert encoded() == (1, 0)
    Path("kept.wav").rename(manifest.parent / "0.wav")
    assert encoded() == (0, 1)
    clip, before = manifest.parent / "3.wav", (manifest.parent / "3.wav").stat()
    soundfile.write(clip, soundfile.read(clip)[0][::-1], 16000)
    os.utime(clip, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (clip.stat().st_size, encoded()) == (before.st_size, (0, 1))
    save_model(tmp_path / "roberta", "roberta", seed=1)
    assert encoded() == (TURNS, 0)
    edit(tmp_path / "own.toml", "[text]", "[text]\nlayers = [0]")
    assert encoded() == (TURNS, 0)
    assert extract(modalities="text", precision="float16").encoded == {"text": TURNS}

    for number in (1, 2):
        (manifest.parent / f"{number}.wav").unlink()
    extract(allow_missing=True)
    with pytest.raises(IncompleteError, match="2 of 24 turns"):
        extract()


def test_each_loss_in_the_cache_is_noticed(extract):
    masked_list = extract().masked_list
    for lose in (Path.unlink, lambda path: path.write_bytes(bytes(path.stat().st_size))):
        lose(text_shard())
        assert extract().encoded["text"] == TURNS
        extract()
        assert is_repeated(extract)
    for path in (INDEX, masked_list, Path("fpkd-cache/fpkd-cache.json")):
        content = path.read_bytes()
        path.unlink()
        extract()
        assert path.read_bytes() == content
    for leftover in (text_shard().with_suffix(".damaged"), INDEX.with_suffix(f".text.{'0' * 32}.unfinished")):
        leftover.touch()
        extract()
        assert not leftover.exists()


def test_only_a_soundprint_that_may_yet_be_had_is_left_to_try_again():
    Path("corrupt.wav").write_text("not sound")
    assert _decoded({name: Clip(f"{name}.wav") for name in ("corrupt", "gone")}, Log(quiet=True)) == {"corrupt": ""}
