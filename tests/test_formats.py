"""What a release stored keeps opening, and the programs in its docs keep working.

`formats/1` was written by commit 099dbb0, through `formats/write.py`, and `formats/2` by commit 6bded4a, through
`formats/write_2.py`. They are never written again.
"""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.caches import read_csv
from support.runs import write_manifest

import fpkd
from fpkd.core.files import digest
from fpkd.pipeline.encoders.prompts import Prompt

RELEASED = Path(__file__).parent / "formats" / "1"
PREDICTED = json.loads((RELEASED / "predicted.json").read_text())
every_run = pytest.mark.parametrize("name", PREDICTED)


@pytest.fixture(autouse=True)
def released(own_folder):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)


def stored(folder):
    rows = [row for row in read_csv(Path(folder, "predictions.csv")) if row["split"] == "test"]
    return np.array([[float(cell) for column, cell in row.items() if column.startswith("p_")] for row in rows])


def test_the_cache_opens_whole_and_extract_recomputes_only_what_is_decoded():
    assert fpkd.cache_verify("cache").faults == {}
    shapes = fpkd.cache_export("all.npz", cache="cache")["arrays"]
    assert [shapes[name] for name in ("text", "audio", "video")] == [[24, 4, 1536], [24, 7, 512], [24, 4, 16, 384]]
    result = fpkd.extract("talks.csv", name="talks", cache="cache", encoders="small")
    assert result.reused == {"text": 23, "audio": 0, "video": 0}
    assert fpkd.evaluate("runs/fpkd", "talks", cache="cache", out="again").test.turns
    np.testing.assert_allclose(stored("again"), stored("runs/fpkd"), atol=0.02)


@every_run
def test_a_run_evaluates_reports_and_refits(name):
    run = Path("runs", name)
    metrics = json.loads((run / "metrics.json").read_text())
    assert fpkd.evaluate(run, "talks", cache="cache", out="again").test.weighted_f1 == metrics["test"]["weighted_f1"]
    np.testing.assert_allclose(stored("again"), stored(run), atol=1e-4)
    assert fpkd.compare(run, "again").runs[1].difference.mean == 0
    assert f"{metrics['test']['weighted_f1']:.2f}" in Path(fpkd.report(run)["file"]).read_text()
    refit = fpkd.fit(cache="cache", config=run / "settings.toml", epochs=2)
    assert (refit.modalities, refit.test.turns) == (metrics["modalities"], metrics["test"]["turns"])


@every_run
def test_a_run_predicts_and_explains_as_it_did(name):
    turns = fpkd.predict(Path("runs", name), "new.csv", explain=True, transcribe=False).turns
    turns, expected = [turn for turn in turns if turn.emotion], PREDICTED[name]
    for turn, before in zip(turns, expected, strict=True):
        assert turn.probabilities == pytest.approx(before["probabilities"], abs=0.02)
        assert turn.explanation.influence == pytest.approx(before["influence"], abs=0.02)
    shifted = zip(turns, [*expected[1:], expected[0]], strict=True)
    assert any(t.probabilities != pytest.approx(e["probabilities"], abs=0.02) for t, e in shifted), "others must fail"


def test_forget_finds_the_runs():
    assert fpkd.cache_forget("cache", speaker="Anna").runs == sorted(Path("runs").iterdir())


def test_the_docs_example_of_extract_and_fit(capsys):
    rows = [row | {"speaker": row["dialogue"], "video": "", "split": ""} for row in read_csv(Path("talks.csv"))]
    Path("calls").mkdir()
    write_manifest(Path("calls/manifest.csv"), rows)
    runpy.run_path("examples/fit-1.py")
    assert "runs/calls-manifest-fpkd-001" in capsys.readouterr().out


def test_the_docs_example_of_a_training_loop(capsys):
    Path("cache/extractions/talks").rename("cache/extractions/meld")
    Path("cache").rename("fpkd-cache")
    assert runpy.run_path("examples/own-heads-2.py")["values"].shape == (24, 4, 1536)
    assert capsys.readouterr().out.startswith("torch.Size([16, 4, 1536]) torch.Size([16, 4])")


def test_the_docs_example_of_a_predictor(capsys):
    Path("runs/fpkd").rename("runs/meld-fpkd-001")
    Path("talk0.mp4").rename("meeting.mp4")
    Path("meeting.vtt").write_text("WEBVTT\n\n00:00.000 --> 00:01.000\n<v Anna>Hello.\n")
    runpy.run_path("examples/predict-1.py")
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["Anna", "Ben"]
    assert read_csv(Path("meeting.csv"))[0]["modalities"] == "text+audio+video"


def test_a_run_from_a_newer_release_is_refused():
    record = Path("runs/fpkd/run.json")
    record.write_text(record.read_text().replace('"format": 1', '"format": 99'))
    with pytest.raises(fpkd.FpkdError, match="needs a newer release"):
        fpkd.evaluate("runs/fpkd", "talks")


def test_keys_stay_the_same():
    """If they change, every cache is recomputed."""
    assert digest(Prompt("", 'Zo\xeb: "', "Hi.", '" Zo\xeb feels', ".")) == "d40152f956ccc7a95e1d4578537ccd95"


def test_a_cache_and_a_run_in_format_2_open_and_predict_as_they_did():
    shutil.copytree(RELEASED.with_name("2"), "two")
    run, features = Path("two/run"), {name: f"two/{name}.npz" for name in ("pulse", "gaze")}
    stated = json.loads((run / "metrics.json").read_text())["test"]["weighted_f1"]
    assert fpkd.cache_verify("two/cache").faults == {}
    assert fpkd.evaluate(run, "calls", cache="two/cache", out="again").test.weighted_f1 == pytest.approx(stated)
    assert fpkd.compare(run, "again").runs[1].difference.mean == 0
    assert f"{stated:.2f}" in Path(fpkd.report(run)["file"]).read_text()
    assert fpkd.runs("two").runs[0].test["weighted_f1"] == stated
    turns = fpkd.predict(run, "two/calls.csv", features=features).turns
    for turn, before in zip(turns, json.loads(Path("two/predicted.json").read_text()), strict=False):
        assert turn.probabilities == pytest.approx(before, abs=1e-4)
    assert fpkd.fit(cache="two/cache", config=run / "settings.toml").test.turns == 60
