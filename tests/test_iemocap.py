import shutil

import pytest

from fpkd import FpkdError
from fpkd.cache.memo import FileMemo
from fpkd.pipeline.corpora import iemocap, read_corpus
from fpkd.pipeline.corpora.corpus import Request
from fpkd.pipeline.corpora.iemocap import read_iemocap

WORDS = {"hap": "happiness", "sad": "sadness", "neu": "neutral", "ang": "anger"}


def read(root, protocol):
    return read_iemocap(Request(root, protocol, "matching", FileMemo(None)))


def test_six_classes_follow_the_transcript_and_add_the_happy_turns_without_a_majority(iemocap_tree):
    root, script = iemocap_tree
    words = WORDS | {"exc": "excitement", "fru": "frustration"}
    lines = [line for dialogue in script.values() for line in dialogue]
    kept = [line for line in lines if line.code in words or (line.code, line.acted) == ("xxx", "hap")]
    assert {line.code for line in lines if line not in kept} == {"xxx", "sur", "fea", "oth", "dis"}
    assert "[LAUGHTER]" in [line.text for line in kept if line.code == "xxx"]
    assert kept[0].start > kept[1].start, "sorting by time would give another order"

    turns = read(root, "6-class").turns
    assert [(t.id, t.text, t.label) for t in turns] == [(line.id, line.text, words[line.acted]) for line in kept]
    assert [(t.video.start, t.video.end) for t in turns] == [(line.start, line.end) for line in kept]
    assert all((t.audio.start, t.audio.end) == (0, None) for t in turns)


def test_four_classes_merge_excitement_and_have_no_xxx(iemocap_tree):
    root, script = iemocap_tree
    words = WORDS | {"exc": "happiness"}
    corpus = read(root, "4-class")
    expected = [(line.id, words[line.code]) for lines in script.values() for line in lines if line.code in words]
    assert [(turn.id, turn.label) for turn in corpus.turns] == expected
    assert corpus.source.classes == ["happiness", "sadness", "neutral", "anger"]


def test_speaker_panel_and_split(iemocap_tree):
    turns = {turn.id: turn for turn in read(iemocap_tree[0], "6-class").turns}
    for name, speaker, left, split in [
        ("Ses01F_impro01_F000", "Ses01F", 0.0, "train"),
        ("Ses01F_impro01_M000", "Ses01M", 0.5, "train"),
        ("Ses01M_impro01_F000", "Ses01F", 0.5, "dev"),
        ("Ses03M_impro08a_M000", "Ses03M", 0.0, "dev"),
        ("Ses05M_script01_1b_F000", "Ses05F", 0.5, "test"),
    ]:
        assert (turns[name].speaker, turns[name].video.region[0], turns[name].split) == (speaker, left, split)


def test_counts_are_compared_with_the_benchmark(iemocap_tree, monkeypatch):
    (deviation,) = read(iemocap_tree[0], "6-class").source.deviations
    assert "[9, 9, 8, 9, 9]" in deviation
    assert "[1373, 1356, 1569, 1512, 1623]" in deviation
    monkeypatch.setitem(iemocap.TURNS_BY_SESSION, "6-class", [9, 9, 8, 9, 9])
    assert read(iemocap_tree[0], "6-class").source.deviations == []


def test_a_copy_with_two_sessions_and_no_video(iemocap_tree, tmp_path):
    for session in ("Session2", "Session3"):
        shutil.copytree(iemocap_tree[0] / session, tmp_path / session, ignore=shutil.ignore_patterns("avi"))
    corpus = read(tmp_path, "6-class")
    assert list(corpus.absent) == ["video"]
    assert {(turn.extra["session"], turn.split) for turn in corpus.turns} == {("2", None), ("3", None)}


def test_a_turn_that_the_transcript_lacks_keeps_its_place(iemocap_tree, tmp_path):
    shutil.copytree(iemocap_tree[0] / "Session5", tmp_path / "Session5")
    before = read(tmp_path, "6-class").turns
    path = tmp_path / "Session5/dialog/transcriptions/Ses05F_impro04.txt"
    path.write_text("".join(line for line in path.read_text().splitlines(True) if before[2].id not in line))
    after = read(tmp_path, "6-class").turns
    assert [turn.id for turn in after] == [turn.id for turn in before]
    assert after[2].text == ""


def test_the_root_comes_from_the_variable_or_the_usual_folder(iemocap_tree, tmp_path, monkeypatch):
    def read():
        return read_corpus("iemocap", root=None, protocol=None, meld_clips="matching", memo=FileMemo(tmp_path / "m"))

    with pytest.raises(FpkdError, match=r"--root, or set \$FPKD_IEMOCAP_ROOT"):
        read()
    (tmp_path / "data").mkdir()
    (tmp_path / "data/IEMOCAP_full_release").symlink_to(iemocap_tree[0])
    assert len(read()[1].turns) == 44
    monkeypatch.setenv("FPKD_IEMOCAP_ROOT", str(iemocap_tree[0] / "Session5"))
    assert len(read()[1].turns) == 9


def test_read_iemocap_fails(tmp_path):
    with pytest.raises(FpkdError, match="has no IEMOCAP labels"):
        read(tmp_path, "6-class")


def test_turns_have_valence_arousal_and_dominance(iemocap_tree):
    turns = read_iemocap(Request(iemocap_tree[0], "6-class", "matching", FileMemo(None))).turns
    assert {tuple(turn.extra[name] for name in ("valence", "arousal", "dominance")) for turn in turns} == {
        ("2.5000", "3.0000", "2.0000")
    }
