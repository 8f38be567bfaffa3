"""`fpkd cache forget`, checked by searching the cache's bytes."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support.caches import make
from support.calls import QUICK_FIT, contents, edit, extractor
from support.commands import Ran
from support.media import hum
from support.models import write_encoders

import fpkd
from fpkd.cache.store import ShardWriter

THEIRS = [2, 3, 20]
WORDLESS = 4
QUOTING = [5, 6, 21, 22]  # with a context of two turns that have words
SIGNS = [b"Quilla", b"quilla", b"marzipan", b"Ward 9"]


def write_manifest(path, without=()):
    rows = ["id,dialogue,speaker,text,audio,label,ward"]
    for n in sorted(set(range(36)) - set(without)):
        own = ("Quilla", f"I hid {n} marzipan.", f"quilla{n}.wav", "Ward 9")
        speaker, text, clip, ward = own if n in THEIRS else (("Bo", "Cy")[n % 2], f"Line {n}.", f"{n}.wav", "")
        label = ("joy", "anger")[n % 2]
        rows.append(f"t{n},d{n // 12},{speaker},{'' if n == WORDLESS else text},{clip},{label},{ward}")
        if not (path.parent / clip).exists():  # one of theirs is silent, and so is in the list of masked turns
            soundfile.write(path.parent / clip, hum(0.3, seed=n) * (n != 20), 16000)
    path.write_text("\n".join(rows))
    return path


def features_of(cache, **places):
    extraction = fpkd.open_cache(cache, encoders="tiny")
    columns = {modality: extraction.features(modality) for modality in places}
    return [columns[m].values[n].tobytes() for m in places for n in places[m] if columns[m].present[n]]


@pytest.fixture(scope="module")
def history(tmp_path_factory, tiny_model):
    """A cache with a past, and the features that must go from it."""
    folder = tmp_path_factory.mktemp("forget")
    manifest, cache = write_manifest(folder / "manifest.csv"), folder / "cache"
    text = {"model": tiny_model("roberta"), "context": 2}
    encoders = write_encoders(folder / "tiny.toml", text=text, audio=tiny_model("data2vec"))
    extract, features = extractor(manifest, encoders, name="calls", precision="float32"), []
    for words, options in [("stole", {"precision": "float16"}), ("ate", {}), ("hid", {})]:
        edit(write_manifest(manifest), "hid", words)
        extract(cache=cache, **options)
        features += features_of(cache, text=THEIRS + QUOTING, audio=THEIRS)
    extract(cache=cache, check=True)
    shutil.copy(cache / "extractions/calls/tiny.json", cache / f"extractions/calls/.{'0' * 32}.partial")
    return folder, extract, features


@pytest.fixture
def extract(history):
    shutil.copytree(history[0] / "cache", "fpkd-cache")
    yield history[1]
    write_manifest(history[0] / "manifest.csv")


def found(signs):
    everything = b"".join(bytes(path) + content for path, content in contents().items())
    return [sign for sign in signs if sign in everything]


def test_forget_previews_and_then_leaves_nothing_of_the_speaker(history, extract):
    signs = SIGNS + history[2]
    assert found(signs) == signs
    others = [n for n in range(36) if n not in THEIRS]
    kept = features_of("fpkd-cache", text=[n for n in others if n not in QUOTING], audio=others)
    before = contents()
    assert "Nothing has been deleted" in Ran("cache", "forget", "--speaker", "quilla").out
    assert contents() == before

    result = Ran("cache", "forget", "--speaker", "quilla", "--delete", "--json").json
    assert (list(result["turns"].values()), list(result["masked"].values())) == ([len(THEIRS)], [len(QUOTING)])
    assert "manifest.csv still has their turns" in result["notices"][0]
    assert found(signs) == []
    assert features_of("fpkd-cache", text=range(len(others)), audio=range(len(others))) == kept
    assert fpkd.cache_verify().faults == {}


def test_fit_then_trains_without_them_and_extract_restores_the_others_text(history, extract):
    fpkd.cache_forget(speaker="Quilla", delete=True)
    index = fpkd.open_cache().index
    assert index.columns["text"].causes == {"drew on a forgotten turn": len(QUOTING), "not given": 1}
    assert index.source.deviations
    run = fpkd.fit(**QUICK_FIT).run
    assert '"t1"' in (record := (run / "run.json").read_text())
    assert not any(f'"t{n}"' in record for n in THEIRS)
    write_manifest(history[0] / "manifest.csv", without=THEIRS)
    assert extract().encoded == {"text": len(QUOTING), "audio": 0}
    assert found(SIGNS) == []


def test_a_speaker_who_was_first_taken_out_of_the_manifest(history, extract):
    run = fpkd.fit(**QUICK_FIT).run
    write_manifest(history[0] / "manifest.csv", without=THEIRS)
    extract()
    with pytest.raises(fpkd.FpkdError, match="No extraction has a turn of the speaker 'Quilla'") as error:
        fpkd.cache_forget(speaker="Quilla", delete=True)
    assert error.value.result.runs == [run]
    assert found(SIGNS + history[2]) == []


def interrupt(*_):
    raise KeyboardInterrupt


def test_an_unfinished_extraction_and_another_datasets_copy_of_their_voice(history, extract, monkeypatch):
    Path("bare.csv").write_text("audio\nquilla2.wav\n0.wav\n")
    extract("bare.csv", name="bare", root=history[0])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ShardWriter, "add", interrupt)
        extract(name="again", modalities="text", precision="bfloat16")
    result = fpkd.cache_forget(speaker="Quilla", delete=True)
    assert any("again is unfinished" in notice for notice in result.notices)
    assert any("The name stays in" in notice and "of bare" in notice for notice in result.notices)
    assert found([b"Quilla", b"marzipan", *history[2]]) == []
    assert fpkd.open_cache(dataset="bare").features("audio").present.tolist() == [False, True]
    with pytest.raises(fpkd.FpkdError, match="is unfinished"):
        fpkd.open_cache(dataset="again")


def test_a_dialogue_is_forgotten_in_the_named_dataset_and_its_runs_are_listed():
    made, other = make(10, modalities=["audio"]), make(10, modalities=["audio"], seed=1)
    made.write("fpkd-cache")
    other.write("fpkd-cache", "other")
    quick = {"seeds": 1, "epochs": 1, "head": "linear"}
    for dataset in ("made", "other"):
        fpkd.fit(dataset, out=f"old/nested/{dataset}", **quick)
    fpkd.evaluate("old/nested/other", "made", out="old/scored")

    result = fpkd.cache_forget(dialogue="d4", dataset="made", runs="old", delete=True)
    assert result.runs == [Path("old/nested/made"), Path("old/scored")]
    audio = made.values["audio"].astype(np.float16)
    assert found([row.tobytes() for row in audio[24:30]]) == []
    np.testing.assert_array_equal(
        fpkd.open_cache(dataset="made").features("audio").values, np.delete(audio, range(24, 30), axis=0)
    )
    assert len(fpkd.open_cache(dataset="other").turns) == 60


def test_an_extraction_of_nobody_else_goes_whole():
    make(1).write("fpkd-cache")
    fpkd.cache_forget(dialogue="d0", delete=True)
    assert sorted(path.name for path in contents()) == [".gitignore", "file-memo.json", "fpkd-cache.json"]


def test_features_behind_a_link_are_an_error_and_stay(tmp_path):
    features = Path(make(5).write("fpkd-cache"), "features")
    features.symlink_to(features.rename(tmp_path / "scratch"))
    before = contents("scratch")
    with pytest.raises(fpkd.FpkdError, match="3 files that may hold their data can't be changed"):
        fpkd.cache_forget(dialogue="d0", delete=True)
    assert contents("scratch") == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either --speaker or --dialogue"),
        ({"speaker": " "}, "either --speaker or --dialogue"),
        ({"speaker": "s0a", "dialogue": "d0"}, "either --speaker or --dialogue"),
        ({"speaker": "s0aa"}, "Did you mean 's0a'"),
        ({"speaker": "s0a", "dataset": "meld"}, "matches --dataset meld"),
    ],
)
def test_forget_fails(options, message):
    make(5).write("fpkd-cache")
    before = fpkd.open_cache().index
    with pytest.raises(fpkd.FpkdError, match=message):
        fpkd.cache_forget(**options, delete=True)
    assert (fpkd.open_cache().index, fpkd.cache_verify().faults) == (before, {})
