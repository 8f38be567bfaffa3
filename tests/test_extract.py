"""What `extract` computes, reuses and masks."""

import collections
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support.caches import read_csv
from support.calls import TURNS, edit, extractor, write_calls
from support.commands import Ran
from support.media import hum
from support.models import save_model, write_encoders

import fpkd
from fpkd.cache.store import ShardWriter
from fpkd.core.errors import IncompleteError
from fpkd.pipeline.encoders.text import TextEncoder


@pytest.fixture
def manifest(tmp_path):
    return write_calls(tmp_path / "calls")


@pytest.fixture
def extract(manifest, tiny_paper):
    return extractor(manifest, tiny_paper)


def test_an_unchanged_rerun_loads_no_model(extract, manifest, tiny_paper):
    first = extract()
    assert (first.dataset, first.encoded) == ("calls-manifest", {"text": TURNS, "audio": TURNS})
    ran = Ran("extract", "--dataset", manifest, "--encoders", tiny_paper, "--json")
    assert (ran.json["reused"], ran.json["encoded"]) == (first.encoded, {"text": 0, "audio": 0})
    assert "Skipping video" in ran.err
    assert not ran.imported & {"torch", "transformers", "av", "mediapipe"}


def test_relabelling_moving_and_copying_recompute_nothing(extract, manifest, tmp_path):
    extract()
    edit(manifest, "joy", "fear")
    (tmp_path / "elsewhere").mkdir()
    moved = manifest.parent.rename(tmp_path / "elsewhere/calls")
    shutil.copytree("fpkd-cache", "copy")
    assert extract(moved / "manifest.csv", cache="copy").reused == {"text": TURNS, "audio": TURNS}
    assert fpkd.open_cache("copy").classes == ["anger", "fear"]


def test_fit_stops_while_the_manifest_is_ahead_of_the_cache(extract, manifest):
    extract(modalities="text")
    edit(manifest, "joy", "fear")
    with pytest.raises(fpkd.FpkdError, match="has changed since calls-manifest was extracted"):
        fpkd.fit()
    extract(modalities="text")
    assert list(fpkd.fit(group_by="id", seeds=1, epochs=1).class_counts) == ["anger", "fear"]


def test_an_edit_recomputes_that_turn_and_those_that_have_it_as_context(extract, manifest):
    extract()
    before = fpkd.open_cache().features("text").values
    edit(manifest, "Line 2.", "Another line.")
    soundfile.write(manifest.parent / "7.wav", hum(0.3, "ang"), 16000)
    result = extract()
    assert result.encoded == {"text": 5, "audio": 1}
    assert "To encode in text: 5 turns with a changed prompt." in result.notices
    assert np.flatnonzero((fpkd.open_cache().features("text").values != before).any((1, 2))).tolist() == [2, 3, 4, 5, 6]


def test_a_clip_replaced_by_one_of_the_same_name_size_and_time_is_recomputed(extract, manifest):
    extract(modalities="audio")
    clip, before = manifest.parent / "3.wav", (manifest.parent / "3.wav").stat()
    clip.write_bytes((manifest.parent / "4.wav").read_bytes())
    os.utime(clip, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (clip.stat().st_size, clip.stat().st_ino) == (before.st_size, before.st_ino)
    extract(modalities="audio")
    values = fpkd.open_cache().features("audio").values
    assert np.array_equal(values[3], values[4])
    assert not np.array_equal(values[3], values[2])


def test_a_clip_that_changes_during_the_extraction_leaves_no_features_behind(extract, manifest, monkeypatch):
    clip, enter = manifest.parent / "3.wav", ShardWriter.__enter__
    original = clip.read_bytes()
    with monkeypatch.context() as patch, pytest.raises(fpkd.FpkdError, match=r"3\.wav changed during the extraction"):
        patch.setattr(ShardWriter, "__enter__", lambda self: (soundfile.write(clip, hum(0.4), 16000), enter(self))[1])
        extract(modalities="audio")
    clip.write_bytes(original)
    assert extract(modalities="audio").encoded == {"audio": 1}


def test_new_audio_weights_recompute_audio_alone(extract, tiny_model, tmp_path):
    encoders = write_encoders(
        tmp_path / "x.toml", text=tiny_model("roberta"), audio=save_model(tmp_path / "a", "hubert")
    )
    extract(encoders=encoders)
    save_model(tmp_path / "a", "hubert", seed=1)
    result = extract(encoders=encoders)
    assert result.encoded == {"text": 0, "audio": TURNS}
    assert any(notice.startswith("To encode in audio: revision was") for notice in result.notices)


def test_a_cache_in_another_precision_stays_in_use(extract, manifest):
    extract(modalities="text", precision="float16")
    edit(manifest, "Line 23.", "Goodbye.")
    assert extract(modalities="text").encoded == {"text": 1}
    assert extract(modalities="text", precision="float32").encoded == {"text": TURNS}


def test_other_modalities_stay_while_their_keys_match(extract, manifest):
    extract()
    assert extract(modalities="audio").reused == {"audio": TURNS}
    assert fpkd.open_cache().modalities == ("text", "audio")
    edit(manifest, "Line 2.", "Another line.")
    assert "The text extracted before no longer matches" in extract(modalities="audio").notices[-1]
    assert fpkd.open_cache().modalities == ("audio",)


def test_deleting_the_media_loses_no_features(extract, manifest):
    extract()
    for path in manifest.parent.glob("*.wav"):
        path.unlink()
    with pytest.raises(IncompleteError, match="leave audio out of --modalities"):
        extract()
    extract(modalities="text")
    assert fpkd.open_cache().features("audio").present.all()


def test_an_interrupted_extraction_resumes(extract, monkeypatch):
    encode = TextEncoder.encode

    def interrupted(self, prompts):
        yield from list(encode(self, prompts))[:10]
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TextEncoder, "encode", interrupted)
        extract()
    with pytest.raises(fpkd.FpkdError, match="is unfinished"):
        fpkd.fit()
    assert extract().reused == {"text": 10, "audio": 0}
    extract(cache="uninterrupted")
    resumed, whole = (fpkd.open_cache(cache).features("text").values for cache in ("fpkd-cache", "uninterrupted"))
    np.testing.assert_allclose(resumed, whole, atol=2e-3)


def test_bad_clips_are_masked_listed_and_remembered_or_retried(extract, manifest):
    (manifest.parent / "0.wav").rename("kept.wav")
    soundfile.write(manifest.parent / "1.wav", np.zeros(8000), 16000)
    edit(manifest, "Line 5.", "")
    result = extract()
    assert result.causes == {"text": {"not given": 1}, "audio": {"missing file": 1, "silent": 1}}
    assert [(row["id"], row["cause"], Path(row["file"]).name) for row in read_csv(result.masked_list)] == [
        ("t5", "not given", ""),
        ("t0", "missing file", "0.wav"),
        ("t1", "silent", "1.wav"),
    ]
    assert not any("Encoding" in notice for notice in extract().notices)
    Path("kept.wav").rename(manifest.parent / "0.wav")
    result = extract()
    assert (result.encoded["audio"], result.reused["audio"], result.missing["audio"]) == (1, TURNS - 2, 1)


def test_over_five_percent_of_faulty_files_is_an_error_that_keeps_the_work(extract, manifest, tiny_paper):
    (manifest.parent / "0.wav").unlink()
    (manifest.parent / "1.wav").write_text("not sound")
    with pytest.raises(IncompleteError, match=r"(?s)2 of 24 turns \(8%\).*--allow-missing"):
        extract()
    command = ["extract", "--dataset", manifest, "--encoders", tiny_paper]
    ran = Ran(*command, status=1)
    assert "Absent in audio: missing file 1, corrupt file 1" in ran.out
    assert "tiny.masked.csv" in ran.out
    assert Ran(*command, "--allow-missing", "--json").json["reused"] == {"text": TURNS, "audio": TURNS - 2}


def test_a_modality_that_the_files_lack_is_skipped_unless_named(extract, manifest):
    edit(manifest, "audio", "video")
    assert "Skipping video: none of the files has such a track." in extract().notices
    assert fpkd.open_cache().modalities == ("text", "audio")
    with pytest.raises(fpkd.FpkdError, match="--modalities names video, but none of the files"):
        extract(modalities=["text", "video"])


def test_check_extracts_nothing(extract, manifest, monkeypatch):
    result = extract(check=True)
    assert (result.pending, result.encoded) == ({"text": TURNS, "audio": TURNS}, {"text": 0, "audio": 0})
    assert fpkd.cache_info()["extractions"] == fpkd.cache_info()["stores"] == []
    with pytest.raises(IncompleteError):
        extract(check=True, root=".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: collections.namedtuple("Usage", "free")(1000))
    with pytest.raises(fpkd.FpkdError, match="another disk with --cache"):
        extract(check=True)


def test_a_namesake_does_not_replace_an_extraction(extract, manifest, tmp_path):
    extract(modalities="text")
    other = shutil.copytree(manifest.parent, tmp_path / "other/calls") / "manifest.csv"
    edit(other, "Line", "Row")
    with pytest.raises(fpkd.FpkdError, match="another --name"):
        extract(other, modalities="text")
    assert extract(other, modalities="text", name="../other calls").dataset == "other-calls"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": "mled"}, "takes iemocap, meld or a manifest file, and mled does not exist"),
        ({"dataset": "meld", "protocol": "4-class"}, "Choose from: emotion, sentiment"),
        ({"dataset": "meld", "root": "nowhere"}, "--root names nowhere"),
        ({"protocol": "4-class"}, "--protocol is for iemocap and meld"),
        ({"modalities": "face"}, "Unknown modality 'face'. Choose from: text, audio, video"),
        ({"modalities": "video"}, "--modalities names video, but no turn has any"),
        ({"encoders": "tiny"}, "Choose from: default, small"),
        ({"device": "gpu"}, "Unknown device 'gpu'"),
        ({"device": "cuda:99"}, "There is no cuda:99"),
        ({"precision": "half"}, "Unknown precision"),
    ],
)
def test_extract_fails(extract, options, message):
    with pytest.raises(fpkd.FpkdError, match=message):
        extract(**options)
