"""Both stages, through the command line, on generated releases."""

import shutil
from pathlib import Path

import pytest
from support import meld
from support.caches import read_csv
from support.commands import Ran

import fpkd

EVERY = ("text", "audio", "video")


@pytest.fixture(params=["small", "tiny paper"])
def encoders(request, tiny_paper):
    return "small" if request.param == "small" else tiny_paper


def test_iemocap_then_a_bare_fit_with_the_media_deleted(iemocap_tree, encoders):
    shutil.copytree(iemocap_tree[0], "IEMOCAP_full_release")
    ran = Ran("extract", "--dataset", "iemocap", "--encoders", encoders, "--json")
    assert (ran.json["turns"], ran.json["encoded"]) == (44, dict.fromkeys(EVERY, 44))
    assert "not be comparable with published ones" in ran.err
    shutil.rmtree("IEMOCAP_full_release")

    ran = Ran("fit")
    assert "torch" in ran.imported
    assert not ran.imported & {"transformers", "mediapipe", "cv2", "av"}
    assert "text (44 turns), audio (44 turns), video (44 turns)" in ran.out
    assert "The paper's" not in ran.out
    test = [row for row in read_csv(Path("runs/iemocap-fpkd-001/predictions.csv")) if row["split"] == "test"]
    assert [(row["id"][:5], row["modalities"]) for row in test] == [("Ses05", "text+audio+video")] * 9


def test_meld_with_clips(meld_tree, encoders):
    result = fpkd.extract("meld", root=meld_tree, encoders=encoders)
    assert {(row["id"], row["modality"], row["cause"]) for row in read_csv(result.masked_list)} == {
        *((meld.CORRUPT, modality, "corrupt file") for modality in ("audio", "video")),
        *((meld.ABSENT, modality, "missing file") for modality in ("audio", "video")),
        (meld.SILENT, "audio", "silent"),
        (meld.FACELESS, "video", "no face"),
    }
    assert result.encoded == {"text": 44, "audio": 41, "video": 41}
    fitted = fpkd.fit()
    rows = {row["id"]: row for row in read_csv(fitted.run / "predictions.csv")}
    assert (fitted.dev.turns, rows[meld.ABSENT]["modalities"]) == (8, "text")
    assert "2 test clips come from their final_videos_test twins" in (fitted.run / "run.json").read_text()

    assert fpkd.extract("meld", root=meld_tree, encoders=encoders, protocol="sentiment").reused == result.encoded
    assert list(fpkd.fit(head="paper", seeds=1).test.classes) == ["neutral", "positive", "negative"]
    plain = fpkd.extract("meld", root=meld_tree, encoders=encoders, meld_clips="plain", check=True)
    assert plain.pending == {"text": 0, "audio": 2, "video": 2}


def test_iemocaps_other_protocol_recomputes_only_the_prompts_that_change(iemocap_tree, tiny_paper):
    fpkd.extract("iemocap", root=iemocap_tree[0], encoders=tiny_paper)
    result = fpkd.extract("iemocap", root=iemocap_tree[0], encoders=tiny_paper, protocol="4-class")
    assert result.encoded["audio"] == result.encoded["video"] == 0
    assert 0 < result.encoded["text"] < result.turns < 44
    fitted = fpkd.fit(folds=5, seeds=1)
    assert {(row["fold"], row["session"]) for row in read_csv(fitted.run / "predictions.csv")} == {
        (s, s) for s in "12345"
    }
    assert fitted.shared_speakers == 0


def test_the_demo_keeps_to_its_folder_and_says_that_it_is_synthetic(tiny_paper, tmp_path):
    printed = Ran("demo", "--encoders", tiny_paper).out
    assert "These scores describe synthetic data" in printed
    assert printed.endswith("fpkd-demo/conversation.html\n")
    again = fpkd.demo(encoders=tiny_paper)
    assert again.extract.reused == dict.fromkeys(EVERY, again.extract.turns)
    assert [turn.modalities for turn in again.prediction.turns] == [list(EVERY)] * 10
    assert again.report.exists()
    assert again.fit.run == Path("fpkd-demo/runs/demo-002")
    assert [path.name for path in tmp_path.iterdir()] == ["fpkd-demo"]


def test_the_demo_reports_a_failed_extraction_without_a_traceback(iemocap_tree, tiny_paper):
    for clip in shutil.copytree(iemocap_tree[0], Path("fpkd-demo/synthetic-iemocap")).rglob("*.avi"):
        clip.write_text("not a video")
    error = Ran("demo", "--encoders", tiny_paper, status=1).err
    assert "The demo can't read its corpus" in error
    assert "Traceback" not in error
