"""A manifest's columns and labels, as their author meant them."""

import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support.caches import make
from support.commands import Ran
from support.media import hum

import fpkd
from fpkd import FpkdError
from fpkd.pipeline.corpora.manifest import read_manifest

OURS = "dialogue,speaker,text,audio,start,end,label,split"
ROWS = "d1,Anna,Hello.,a.wav,0,1,joy,train\nd1,Ben,Bye.,a.wav,1,2.5,anger,train\nd2,Cy,Oh.,a.wav,2.5,3,joy,test"


@pytest.fixture(autouse=True)
def sounds(own_folder):
    for name in "ab":
        soundfile.write(f"{name}.wav", hum(3), 16000)


def read(*lines, encoding="utf-8", **options):
    Path("m.csv").write_text("\n".join(lines), encoding)
    return read_manifest(Path("m.csv"), **options)


def essentials(corpus):
    return [(t.dialogue, t.speaker, t.text, t.audio, t.video, t.label, t.split) for t in corpus.turns]


@pytest.mark.parametrize(
    "header",
    [
        "Scene_ID,speaker_id,transcript,wav_path,start_time,end_time,emotion_label,mode",
        "conversationId,Speaker Name,Sentence,audio_filepath,Begin Time,End-Time,Class,anything",
        "dialog,spk,words,path,onset,offset,emo,subset",
        "conv_id,Actor,Transcription,File Name,start (s),stop_sec,labels,Set",
    ],
)
def test_columns_under_other_names_are_read_with_a_notice(header):
    expected, corpus = read(OURS, ROWS), read(header, ROWS)
    assert essentials(corpus) == essentials(expected)
    assert all(f"{name} as" in corpus.notices[0] for name in header.split(","))
    assert list(corpus.turns[0].extra) == header.split(",")


@pytest.mark.parametrize(
    ("header", "cells"), [("start_ms,end_ms", "500,2000"), ("offset,duration", "0.5,1.5"), ("start,dur", "0.5,1.5")]
)
def test_times_in_milliseconds_or_with_a_duration(header, cells):
    clip = read(f"audio,{header}", f"a.wav,{cells}").turns[0].audio
    assert (clip.start, clip.end) == (0.5, 2)


def test_clips_that_are_already_cut_are_not_cut_by_their_place_in_the_episode():
    corpus = read("audio,StartTime,EndTime", 'a.wav,"00:16:16,059","00:16:19,059"', 'b.wav,"00:16:21,940","00:16:24,9"')
    assert [(turn.audio.start, turn.audio.end) for turn in corpus.turns] == [(0, None)] * 2
    assert "Not cutting by StartTime and EndTime" in corpus.notices[0]


def test_a_column_that_only_looks_like_ours_is_left_alone():
    corpus = read("text,mode,words,filename,session", "Hi.,major,1,gone.wav,1", "Ho.,minor,1,lost.wav,2")
    assert essentials(corpus) == essentials(read("text", "Hi.", "Ho."))
    assert "--column dialogue=session" in " ".join(corpus.notices)


def test_two_candidates_are_refused_unless_they_agree_or_one_is_chosen():
    lines = ("text,speaker_id,actor", "Hi.,1,Anna", "Ho.,2,Ben")
    assert [turn.speaker for turn in read(*lines).turns] == ["Anna", "Ben"]
    with pytest.raises(FpkdError, match="the speaker may be in the column speaker_id or actor"):
        read(*lines, "Hm.,1,Cy")
    assert [turn.speaker for turn in read(*lines, "Hm.,1,Cy", columns=["speaker=Speaker_ID"]).turns] == ["1", "2", "1"]
    assert [turn.speaker for turn in read(*lines, columns={"speaker": None}).turns] == ["", ""]


def test_the_option_names_any_column(tiny_paper):
    Path("m.csv").write_text("Satz,label,Stimmung\nHallo.,x,gut\n")
    Ran(
        "extract", "--dataset", "m.csv", "--encoders", tiny_paper, "--column", "text=Satz", "--column", "label=Stimmung"
    )
    (turn,) = fpkd.open_cache().turns
    assert (turn.text, turn.label, turn.extra["label (input)"]) == ("Hallo.", "gut", "x")


@pytest.mark.parametrize(
    ("columns", "message"),
    [("speaker", "takes OURS=THEIRS"), ("speeker=a", "Did you mean 'speaker'"), ("speaker=b", "no such column")],
)
def test_the_option_fails(columns, message):
    with pytest.raises(FpkdError, match=message):
        read("text,a", "Hi.,1", columns=columns)


def test_the_names_of_splits():
    names = ["Training", "train_set", "Development", "devel", "Validation Set", "TESTING"]
    turns = read("text,split", *(f"Hi.,{name}" for name in names)).turns
    assert [turn.split for turn in turns] == ["train", "train", "dev", "dev", "dev", "test"]


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("ミカ、はい。", "shift_jis"),
        ("Да, конечно", "cp1251"),
        ("你好", "gbk"),
        ("Dziękuję, że jesteś", "cp1250"),
        ("Καλημέρα", "cp1253"),
        ("Beni yalnız bırak.", "cp1254"),  # noqa: RUF001
        ("I\u2019m at the café.", "mac_roman"),
    ],
)
def test_a_few_words_in_another_encoding_are_refused(words, encoding):
    with pytest.raises(FpkdError, match="must be saved as UTF-8"):
        read("text", *["Plain words."] * 200, f'"{words}"', encoding=encoding)


@pytest.mark.parametrize(
    "words", ["It\u2019s fine", "Schön, dass du da bist", "¿Qué pasó, señor?", "Não, obrigação", "Zoë"]
)
def test_windows_1252_is_read(words):
    assert read("text", *["Plain words."] * 200, f'"{words}"', encoding="cp1252").turns[-1].text == words


def labels(*cells):
    return [turn.label for turn in read("text;label", *(f"Hi.;{cell}" for cell in cells)).turns]


def test_spellings_of_one_number_are_one_class():
    assert labels("0.0", "0", "1", "01", "1,0", "-1.00") == ["0", "0", "1", "1", "1", "-1.00"]


@pytest.mark.parametrize(
    "stray", ["joy?", "(joy)", "maybe joy", "-", "?", "n.a.", "TBD", "#VALUE!", "joy/anger", "anger, joy"]
)
def test_a_doubt_or_a_placeholder_is_no_class(stray):
    assert labels("joy", stray, "anger") == ["joy", None, "anger"]
    assert f"{stray!r} (line 3)" in read_manifest(Path("m.csv")).notices[0]


def test_odd_classes_that_are_meant_stay():
    assert labels("+", "-", "0", "none", "other", ":)") == ["+", "-", "0", "none", "other", ":)"]


@pytest.mark.parametrize("row", [",,Total", "Total,,2", "TOTAL: 2,,", ",Total,2", "```"])
def test_a_summary_row_is_no_turn(row):
    assert len(read("speaker,text,label", "Anna,Total,joy", "Ben,Hi.,anger", row).turns) == 2


@pytest.mark.parametrize("scores", [[-2.4, 0.6, 1.2, 3.0], [1, 1.5, 2, 2.5, 3], list(range(60))])
def test_continuous_scores_are_refused_as_classes(scores):
    assert "continuous scores" in read("text,label", *(f"Hi.,{score}" for score in scores)).notices[0]
    made = make(20, modalities=["text"])
    for place in range(120):
        made.change([place], label=str(scores[place % len(scores)]))
    with pytest.raises(FpkdError, match="continuous scores"):
        fpkd.fit(cache=made.write("cache"))
    binned = fpkd.fit(
        cache="cache", label_map={str(s): "low" if s < 1.1 else "high" for s in scores}, seeds=1, epochs=1
    )
    assert set(binned.class_counts) == {"low", "high"}


@pytest.mark.parametrize("out", [Path("out.csv"), Path("out.jsonl")])
def test_only_corrected_predictions_are_labels_and_corrections_are_never_lost(trained, out):
    def predict():
        return fpkd.predict(trained[0], ["Oh no.", "Yes!"], out=out)

    guess, kept = predict().turns[1].emotion, Path(f"out.edited-1{out.suffix}")
    predict()
    assert not kept.exists()
    assert [turn.label for turn in read_manifest(out).turns] == [None, None]
    assert all(turn.label for turn in read_manifest(out, columns="label=emotion").turns)

    out.write_text(corrected := re.sub(f"(Yes!.*?){guess}", r"\1awe", out.read_text(), count=1))
    assert [turn.label for turn in read_manifest(out).turns] == [None, "awe"]
    assert kept.name in predict().notices[-1]
    assert kept.read_text() == corrected != out.read_text()


def test_predictions_under_another_header_are_no_labels_either():
    header, rows = "text,{},confidence,p_anger,p_joy", ["Oh.,joy,0.8,0.2,0.8", "No.,joy,0.7,0.7,0.3"]
    for name in ("label", "emotion_label"):
        assert [turn.label for turn in read(header.format(name), *rows).turns] == [None, "joy"]
    assert read("text,label,emotion,confidence,p_anger,p_joy", "Oh.,joy,joy,0.8,0.2,0.8").turns[0].label == "joy"


@pytest.mark.parametrize("times", ["Begin Time - ss.msec,End Time - ss.msec", "Timecode In,Timecode Out"])
def test_the_times_of_annotation_and_editing_tools_are_read(times):
    assert [turn.audio.end for turn in read(f"audio,{times}", "a.wav,0,1", "a.wav,1,2.5").turns] == [1, 2.5]


def test_rows_that_share_a_file_are_refused_if_unknown_columns_may_be_their_times():
    lines = ["audio,Beginn,Ende", "a.wav,0,1", "a.wav,1,2.5"]
    with pytest.raises(FpkdError, match="give --column start=Beginn --column end=Ende"):
        read(*lines)
    assert read(*lines, columns=["start=Beginn", "end=Ende"]).turns[1].audio.start == 1
    assert read(*lines, columns="start=").turns[1].audio.end is None
    assert len(read("audio,rater,score", "a.wav,1,1", "a.wav,2,5").turns) == 2


@pytest.mark.parametrize(
    ("header", "cells", "splits"),
    [
        ("is_test", "FALSE FALSE TRUE", ["train", "train", "test"]),
        ("train", "1 0 1", ["train", "test", "train"]),
        ("Usage", "Training PublicTest PrivateTest", ["train", "dev", "test"]),
        ("subset", "Train Validation Held-out", [None] * 3),  # it may be dev or test
        ("part", "train train rest", [None] * 3),
    ],
)
def test_a_split_in_another_form_is_read_or_named(header, cells, splits):
    corpus = read(f"text,label,{header}", *(f"Turn {n}.,joy,{cell}" for n, cell in enumerate(cells.split())))
    assert [turn.split for turn in corpus.turns] == splits
    assert header in corpus.notices[0]


def test_percentages_are_scores():
    corpus = read("text,label", *(f"Hi.,{4 * n + 1}%" for n in range(24)))
    assert "continuous scores" in corpus.notices[0]


def test_a_number_with_a_decimal_point_is_the_same_speaker_and_dialogue():
    turns = read("dialogue,speaker,text", "7,4,Hi.", "7.0,4.0,Ho.", "7.1,4.5,Hm.").turns
    assert [(turn.dialogue, turn.speaker) for turn in turns] == [("7", "4"), ("7", "4"), ("7.1", "4.5")]


def test_minus_one_is_no_label_among_numbered_classes_and_a_class_on_a_scale():
    assert labels("0", "1", "2", "-1") == ["0", "1", "2", None]
    assert labels("0", "1", "-1") == ["0", "1", "-1"]
    assert labels("0", "1", "2", "-1", "-2") == ["0", "1", "2", "-1", "-2"]


def test_labels_beside_a_confidence_alone_are_kept_with_a_notice():
    corpus = read("Subject No.;Text;Emotion;Confidence", "3;Oh.;joy;86%", "4;No.;anger;51%")
    assert [(turn.speaker, turn.label) for turn in corpus.turns] == [("3", "joy"), ("4", "anger")]
    assert "has a confidence beside it" in corpus.notices[1]


def test_predictions_cut_down_to_their_confidence_are_no_labels():
    rows = ["Oh.,joy,0.812345", "No.,anger,0.70321", "Hm.,joy,1.0"]
    assert [turn.label for turn in read("text,emotion,confidence", *rows).turns] == [None] * 3


@pytest.mark.parametrize(
    "more",
    [["Who?,What happened?,How did you feel?", 'x,y,"{""ImportId"":""QID2""}"'], [",Open-Ended Response,Response"]],
)
def test_a_surveys_further_header_rows_are_no_turns(more):
    turns = read("PROLIFIC_PID,text,emotion", *more, "5f1,The bus was late.,anger", "5f2,We won.,joy").turns
    assert [(turn.speaker, turn.label) for turn in turns] == [("5f1", "anger"), ("5f2", "joy")]


def test_a_column_of_recordings_is_found_under_any_name():
    soundfile.write("long.wav", np.random.default_rng(0).normal(0, 0.1, 160_000), 16_000)
    turns = read("Begin Time (s),End Time (s),Begin File,text", "0,4.5,long.wav,Hi.", "5,9.5,long.wav,No.").turns
    assert [(Path(t.audio.path).name, t.audio.start, t.audio.end) for t in turns] == [
        ("long.wav", 0, 4.5),
        ("long.wav", 5, 9.5),
    ]
