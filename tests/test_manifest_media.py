"""What a manifest says about its media, and rows that come from Python."""

import datetime
import math
import re
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support.media import hum, write_media

from fpkd import FpkdError
from fpkd.cache.memo import FileMemo
from fpkd.core.turns import Clip, Turn
from fpkd.pipeline.corpora import read_corpus
from fpkd.pipeline.corpora.manifest import read_manifest, turns_of_rows
from fpkd.pipeline.media.container import duration


def read(*lines, **options):
    Path("manifest.csv").write_text("\n".join(lines))
    return read_manifest(Path("manifest.csv"), **options)


def test_a_channel_is_the_sounds_alone():
    cells = {"1": 1, "2": 2, "6": 6, "2.0": 2, "left": 1, " Right": 2, "L": 1, "r": 2, "": None}
    turns = read("video,Channel", *(f"a.mp4,{cell}" for cell in cells)).turns
    assert [turn.audio.channel for turn in turns] == list(cells.values())
    assert {turn.video.channel for turn in turns} == {None}


@pytest.mark.parametrize(
    ("cell", "region"),
    [
        ("Left", (0, 0, 0.5, 1)),
        ("right", (0.5, 0, 1, 1)),
        ("top", (0, 0, 1, 0.5)),
        ("bottom", (0, 0.5, 1, 1)),
        *((cell, (0, 0.25, 0.5, 1)) for cell in ("0 .25 0.5 1", "0 0,25 0,5 1", "0,0.25,0.5,1", "(0, 0.25, 0.5, 1)")),
    ],
)
def test_a_region_is_the_pictures_alone(cell, region):
    (turn,) = read("video;region", f"a.mp4;{cell}").turns
    assert (turn.video.region, turn.audio.region) == (region, None)


def test_a_speaker_keeps_a_region_within_one_video():
    rows = ["Anna,a,", "Anna,a,left", "Ben,a,", "anna,a,", "Anna,b,", "Anna,a,top", "Anna,a,", ",a,right", ",a,"]
    left, top, right = (0, 0, 0.5, 1), (0, 0, 1, 0.5), (0.5, 0, 1, 1)
    turns = read("speaker,video,region", *rows).turns
    assert [turn.video.region for turn in turns] == [left, left, None, left, None, top, top, right, None]


def test_without_media_a_channel_and_a_region_are_ordinary_columns():
    assert read("text,channel,region", "Hi,chat,north").turns[0].extra == {"channel": "chat", "region": "north"}


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("channel", "0", "could be the first or the mix; count from 1"),
        *(("channel", cell, "is not left, right or a number from 1") for cell in ("phone", "-1", "1.5")),
        *(("region", cell, "is not left, right, top, bottom or four") for cell in ("north", "0 0 1", "[]")),
        *(("region", cell, "is empty or outside") for cell in ("0.5 0 0.5 1", "0 0 640 480", "0 0 nan 1")),
    ],
)
def test_channels_and_regions_fail(column, cell, message):
    with pytest.raises(FpkdError, match=f"line 2: the {column} .*{message}"):
        read(f"video,{column}", f"a.mp4,{cell}")


def test_channels_share_one_clock():
    header = "dialogue,audio,channel,start,end"
    assert len(read(header, "d,a.wav,L,1,9", "d,a.wav,R,0,2", "d,a.wav,R,3,4", "d,a.wav,L,9,10").turns) == 4
    with pytest.raises(FpkdError, match="line 4: this turn ends before line 3 starts"):
        read(header, "d,a.wav,L,0,2", "d,a.wav,L,4,6", "d,a.wav,R,2,4")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["dialogue,audio,start,end", "d,a,10,12", "d,a,0,20", "d,a,1,2"], "line 4: this turn ends before line 2"),
        (["dialogue,audio,video,start,end", "d,a,v,4,5", "d,b,v,1,2"], "line 3: this turn ends before line 2"),
        (["dialogue,audio,start", "d,a,0", "d,a,5"], "line 2: this turn has no end, so it would run on through line 3"),
        (["dialogue,audio,start,end", "d,a,1,2", "d,a,,"], "line 3: this turn has no end"),
        (["Dialogue_ID,Utterance_ID,Utterance", "0,1,a", "0,10,b", "0,2,c"], "line 4: its Utterance_ID is lower"),
    ],
)
def test_turns_out_of_time_fail(lines, message):
    with pytest.raises(FpkdError, match=message):
        read(*lines)


def test_times_and_channels_are_checked_against_the_file(tmp_path):
    soundfile.write("a.wav", hum(3), 16000)
    header = "audio,start,end,channel"
    assert len(read(header, "a.wav,2,4.5,1", "gone.wav,50,60,2").turns) == 2
    with pytest.raises(FpkdError) as raised:
        read(header, "a.wav,3.5,4,", "a.wav,1,250,", "a.wav,,,right")
    for problem in [
        f"line 2: this turn starts at 3.5 s, past the end of {tmp_path}/a.wav (3.00 s)",
        "line 3: this turn ends at 250 s, past the end",
        f"line 4: there is no channel 2 in {tmp_path}/a.wav, which has 1",
    ]:
        assert problem in str(raised.value)


def test_a_length_that_is_only_estimated_refuses_no_turn():
    """An AAC file has no index, so one that starts loud and goes on quietly seems far shorter than it is."""
    sound = np.concatenate([np.random.default_rng(0).uniform(-0.5, 0.5, 8 * 16000), np.zeros(52 * 16000)])
    assert duration(str(write_media(Path("a.aac"), (), sound[None]))) < 30
    assert read("audio,start,end", "a.aac,55,60").turns[0].audio.end == 60
    with pytest.raises(FpkdError, match=r"starts at 65 s, past the end of .*a.aac \(60\."):
        read("audio,start,end", "a.aac,65,70")


def test_a_files_length_is_remembered_until_it_changes(tmp_path):
    def read_with(memo):
        return read_corpus("manifest.csv", root=None, protocol=None, meld_clips="matching", memo=memo)

    soundfile.write("a.wav", hum(3), 16000)
    read("audio,start,end", "a.wav,2,3")
    read_with(memo := FileMemo(tmp_path / "memo.json"))
    assert memo.recall(tmp_path / "a.wav", "stated extent", pytest.fail) == (3, 1)
    soundfile.write("a.wav", hum(1), 16000)
    with pytest.raises(FpkdError, match="past the end"):
        read_with(memo)


@pytest.mark.parametrize(("stored", "typed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_accents_in_a_path_match_however_they_are_stored(stored, typed):
    Path(unicodedata.normalize(stored, "Zo\xeb.wav")).touch()
    assert Path(read("audio", unicodedata.normalize(typed, "Zo\xeb.wav")).turns[0].audio.path).exists()


def test_rows_from_python_are_read_as_a_files(tmp_path):
    rows = [
        {"ID": 7.0, "dialogue": np.int64(3), "Utterance": " nan ", "video": Path("a.mp4"), "start": np.float32(0.5)},
        {"id": "008", "dialogue": 3, "text": math.nan, "audio": None, "label": "Joy", "split": "holdout", "age": 31},
        {"text": None},
    ]
    rows[0] |= {"end": datetime.timedelta(seconds=62.25), "channel": 2.0, "region": (0, 0, 0.5, 1)}
    path, extra = str(tmp_path / "a.mp4"), {"channel": "2", "region": "[0, 0, 0.5, 1]"}
    assert turns_of_rows(iter(rows), tmp_path) == [
        Turn("7", "3", "", "nan", Clip(path, 0.5, 62.25, None, 2), Clip(path, 0.5, 62.25, (0, 0, 0.5, 1)), extra=extra),
        Turn("008", "3", label="joy", extra={"age": "31"}),
        Turn("3", "3 (alone)"),
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"id": 1, "text": "a"}, {"id": 1, "text": "b"}], "row 2: the id '1' is also on row 1"),
        ([{"audio": "a.wav", "start": -1}], "row 1: the start '-1' is not a time"),
        (["Hello."], "row 1: this is a str, not a dict"),
        ([{"thing": "Hello."}], "No row has a key named text or audio or video"),
    ],
)
def test_turns_of_rows_fails(tmp_path, rows, message):
    with pytest.raises(FpkdError, match=message):
        turns_of_rows(rows, tmp_path)


def test_splits_and_classes_do_not_stop_a_prediction():
    lines = ["dialogue,text,label,split", "d,a,joy,train", "d,b,fear,test", "e,c,joy,holdout"]
    corpus = read(*lines, for_training=False)
    assert ([turn.text for turn in corpus.turns], corpus.notices) == (["a", "b", "c"], [])
    with pytest.raises(FpkdError, match="in both train and test"):
        read(*lines)


@pytest.mark.parametrize(
    ("rows", "notice"),
    [
        (["joy,", "joy,"], "a single class: every labelled turn is 'joy'"),
        (["joy,train", "joy,test"], "a single class: every training turn is 'joy'"),
        (["joy,train", "fear,train", "joy,test", "joyy,test"], "in test that train lacks.*'joyy' \\(line 5\\)"),
        ([",", ","], "has no labels"),
        (["joy,test", "joy,test"], None),
        (["joy,train", "fear,train", "fear,test"], None),
    ],
)
def test_classes_that_will_hinder_a_fit_get_a_notice(rows, notice):
    notices = read("text,label,split", *(f"Hi,{row}" for row in rows)).notices
    assert [bool(re.search(notice, text)) for text in notices] == ([True] if notice else [])
