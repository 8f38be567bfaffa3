"""Modalities that an encoders file adds, and the choice of teacher."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from support.caches import make, read_csv
from support.calls import QUICK_FIT, TURNS, edit, write_calls
from support.models import write_encoders
from support.runs import write_manifest

import fpkd
from fpkd import FpkdError
from fpkd.pipeline.workers.decoding import DecoderPool

DOCS = Path(__file__).parent.parent / "docs"
RAGGED = """
class Raw:
    def __init__(self, *_):
        pass

    def encode(self, sounds):
        return ((key, sound[number:]) for number, (key, sound) in enumerate(sounds))
"""
QUICK = {"seeds": 1, "quiet": True}


@pytest.fixture
def loudness():
    """The docs' own encoder, as a table of an encoders file."""
    code = re.search(r"```python\n(# my_encoders.py.*?)```", (DOCS / "modalities.md").read_text(), re.DOTALL)[1]
    Path("my_encoders.py").write_text(code)
    yield {"input": "audio", "model": "my_encoders:Loudness"}
    sys.modules.pop("my_encoders", None)


@pytest.fixture
def decodings(monkeypatch):
    """How many clips each call has asked the decoders for."""
    counts, decode = [], DecoderPool.decode

    def counting(pool, jobs):
        counts.append(sum(len(job.clips) for job in jobs))
        return decode(pool, jobs)

    monkeypatch.setattr(DecoderPool, "decode", counting)
    return counts


def test_added_modalities_go_through_every_command(trained, tiny_model, loudness, decodings):
    added = {
        "sentences": {"input": "text", "model": tiny_model("bert"), "context": 0},
        "mouth": {"input": "video", "model": tiny_model("vit"), "grid": 2},
        "loudness": loudness,
    }
    presets = {"text": tiny_model("roberta"), "audio": tiny_model("whisper"), "video": tiny_model("dinov2")}
    encoders, rows = write_encoders(Path("mine.toml"), "default", **presets, **added), trained[1]
    every = ["text", "audio", "video", "loudness", "mouth", "sentences"]
    assert fpkd.extract(write_manifest(Path("talks.csv"), rows), encoders=encoders).encoded == dict.fromkeys(every, 20)
    assert decodings == [20, 20], "once for sound and once for faces"
    assert fpkd.cache_export("all.npz")["arrays"]["mouth"] == [20, 8, 4, 32]

    fitted = fpkd.fit(**QUICK, width=32, teacher="sentences")
    assert list(fitted.students) == every[:-1]
    assert fpkd.evaluate(fitted.run, "talks.csv").test.calibration_error == pytest.approx(
        fitted.test.calibration_error, abs=1e-3
    )
    assert "loudness" in Path(fpkd.report(fitted.run)["file"]).read_text()
    turns = fpkd.predict(fitted.run, rows[-4:], explain=True, out="page.html").turns
    assert decodings[2:] == [4, 4]
    stored = [float(row["p_joy"]) for row in read_csv(fitted.run / "predictions.csv")[-4:]]
    assert [turn.probabilities["joy"] for turn in turns] == pytest.approx(stored, abs=0.002)
    assert list(turns[0].explanation.influence) == every
    (turn,) = fpkd.predict(fitted.run, rows[-1:], modalities="mouth", explain=True).turns
    assert np.shape([face.weights for face in turn.explanation.faces]) == (8, 4)

    assert "Leaving out mouth: the paper head takes only" in " ".join(fpkd.fit(**QUICK, head="paper", epochs=1).notices)
    fpkd.cache_forget(speaker="Anna", delete=True)
    assert [int(fpkd.open_cache().present(m).sum()) for m in every] == [0, 10, 10, 10, 10, 10]


def test_a_modality_is_added_renamed_and_dropped_without_recomputing_the_others(tiny_model, decodings):
    manifest, speech = write_calls(Path("calls")), {"input": "audio", "model": tiny_model("hubert")}

    def extract(**added):
        encoders = write_encoders(Path("x.toml"), text=tiny_model("roberta"), audio=tiny_model("whisper"), **added)
        return fpkd.extract(manifest, encoders=encoders).encoded

    extract()
    assert fpkd.cache_info()["format"] == 1
    assert extract(speech=speech) == {"text": 0, "audio": 0, "speech": TURNS}
    assert extract(voice=speech) == {"text": 0, "audio": 0, "voice": 0}
    assert (fpkd.open_cache().modalities, fpkd.cache_info()["format"]) == (("text", "audio", "voice"), 2)
    assert decodings == [TURNS, TURNS]
    together = write_encoders(Path("y.toml"), audio=tiny_model("whisper"), voice=speech)
    fpkd.extract(manifest, encoders=together, cache="together", modalities="audio,voice")
    for modality in ("audio", "voice"):
        ours, alone = (fpkd.open_cache(cache).features(modality).values for cache in ("together", "fpkd-cache"))
        np.testing.assert_allclose(ours, alone, atol=0.05)


def test_an_edit_to_an_own_encoder_recomputes_it_and_refuses_the_older_run(loudness):
    manifest, encoders = write_calls(Path("calls")), write_encoders(Path("x.toml"), loudness=loudness)
    options = {"encoders": encoders, "modalities": "loudness"}
    fpkd.extract(manifest, **options)
    run = fpkd.fit(**QUICK_FIT).run
    assert fpkd.extract(manifest, **options).encoded == {"loudness": 0}
    edit(Path("my_encoders.py"), "import numpy", "import math\nimport numpy")
    assert fpkd.extract(manifest, **options).encoded == {"loudness": TURNS}
    with pytest.raises(FpkdError, match="Can't reproduce the loudness features"):
        fpkd.predict(run, manifest)


def test_an_own_encoder_whose_shape_varies_fails():
    Path("ragged.py").write_text(RAGGED)
    encoders = write_encoders(Path("x.toml"), raw={"input": "audio", "model": "ragged:Raw"})
    with pytest.raises(FpkdError, match=r"ragged:Raw gave the shape \[4799\]"):
        fpkd.extract(write_calls(Path("calls")), encoders=encoders, modalities="raw")


@pytest.mark.parametrize("teacher", ["audio", "video"])
def test_any_modality_can_be_the_teacher(teacher):
    made = make(200).plant(teacher)
    made.values["text"][:] = made.values[teacher].reshape(1200, -1, 64).mean(1, keepdims=True)
    made.write("fpkd-cache")

    def final_feature_loss(beta):
        result = fpkd.fit(**QUICK, modalities=["text", teacher], teacher=teacher, beta=beta, epochs=20)
        assert list(result.students) == ["text"]
        return json.loads((result.run / "run.json").read_text())["heads"][0]["epochs"][-1]["feature_loss"]

    assert final_feature_loss(3) < 0.6 * final_feature_loss(0)


def test_a_modalitys_name_changes_no_result():
    made = make(20, modalities=["text"])
    measures = np.random.default_rng(0).normal(size=(120, 5))
    results = []
    for name in ("prosody", "keys"):
        made.measures = {name: measures}
        results.append(fpkd.fit(**QUICK, cache=made.write(name), epochs=2).test)
    assert results[0] == results[1]


def test_ablate_leaves_out_each_of_four_modalities():
    made = make(10)
    made.measures = {"prosody": np.random.default_rng(0).normal(size=(60, 5))}
    rows = fpkd.ablate(**QUICK, cache=made.write("cache"), epochs=1, width=8).rows
    assert len(rows) == 1 + 4 + 4 + 3
    assert {row.name: row.modalities for row in rows}["no audio"] == ("text", "video", "prosody")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"teacher": "adio"}, "Unknown teacher 'adio'. Did you mean 'audio'"),
        ({"teacher": "audio", "head": "paper"}, "teacher is text"),
    ],
)
def test_a_bad_teacher_fails(settings, message):
    with pytest.raises(FpkdError, match=message):
        fpkd.fit(cache=make(10).write("cache"), **settings)
