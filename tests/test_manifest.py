import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpkd import FpkdError
from fpkd.core.turns import Clip, Turn
from fpkd.pipeline.corpora.manifest import read_manifest
from fpkd.pipeline.corpora.tables import parse_seconds

CLEAN = """id,dialogue,speaker,text,video,start,end,label,split,room
007,d1,Zo\xeb,It\u2019s NA,clips/a.mp4,1.5,62.25,joy,dev,null
8,d1,Ben,None,,,,,dev,b
"""


def read(tmp_path, content):
    path = tmp_path / "manifest.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_manifest(path)


def as_json_lines(text):
    header, *rows = (line.split(",") for line in text.splitlines())
    return "\n".join(json.dumps({k: v or None for k, v in zip(header, row, strict=True)}) for row in rows)


FORMS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("1.5;62.25", "1,5;62,25"),
    "a title and empty rows": "My turns\n\n" + CLEAN.replace("\n8", "\n,,,\n\n8") + ",,,,\n",
    "a title that names a column": "Audio, video and words\n" + CLEAN,
    "Excel's line for the separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "files joined end to end": CLEAN.replace("\n8", "\n\ufeff" + CLEAN.partition("\n")[0] + "\n8"),
    "R's empty cells": CLEAN.replace(",,,,,dev", ",NA,NA,NA,NA,NA"),
    "val for dev": CLEAN.replace("dev", "val"),
    "case and spaces": CLEAN.replace("id,dialogue", " ID , Dialogue").replace("joy,dev", " Joy ,Validation"),
    "MELD's headers": CLEAN.replace("dialogue,speaker,text", "Dialogue_ID,Speaker,Utterance").replace(
        "label", "Emotion"
    ),
    "backslashes": CLEAN.replace("/", "\\"),
    "clock times": CLEAN.replace("1.5,62.25", '"00:00:01,500",1:02.25'),
    "JSON Lines": as_json_lines(CLEAN).replace('"1.5"', "1.5"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_usual_form_gives_the_same_turns(tmp_path, form):
    clip = Clip(str(tmp_path / "clips/a.mp4"), 1.5, 62.25)
    corpus = read(tmp_path, FORMS[form])
    assert corpus.turns == [
        Turn("007", "d1", "Zo\xeb", "It\u2019s NA", clip, clip, "joy", "dev", {"room": "null"}),
        Turn("8", "d1", "Ben", "None", None, None, None, "dev", {"room": "b"}),
    ]
    assert corpus.source.classes == ["joy"]


def test_text_alone_is_enough(tmp_path):
    turns = read(tmp_path, 'text\nWell, yes.\n"No, never."\n').turns
    assert turns == [Turn("1", "1", text="Well, yes."), Turn("2", "2", text="No, never.")]


def test_audio_wins_over_the_videos_sound(tmp_path):
    (turn,) = read(tmp_path, "audio,video\na.wav,a.mp4\n").turns
    assert (turn.audio.path[-3:], turn.video.path[-3:]) == ("wav", "mp4")


def test_a_row_with_no_dialogue_joins_no_other(tmp_path):
    first, second = read(tmp_path, "dialogue,text\n2,a\n,b\n").turns
    assert first.dialogue != second.dialogue


def test_one_speaker_or_class_in_several_spellings(tmp_path):
    turns = read(tmp_path, "speaker,text,label\nAnna,a,Joy\nanna ,b,joy.\n\uff21nna.,c,\uff4aoy\n").turns
    assert [(turn.speaker, turn.label) for turn in turns] == [("Anna", "joy")] * 3


def test_all_problems_are_reported_at_once(tmp_path):
    rows = [
        "id,dialogue,audio,start,end,label,split",
        "a,d1,x.wav,10,12,joy,train",
        "a,d1,x.wav,1,2,joy,test",
        "c,d2,x.wav,5,4,joy,holdout",
        "d,d3,x.wav,soon,,joy,train",
        "e,d4,x.wav,,,joy,train,surplus",
        'f,d5,"x"y.wav,,,joy,train',
    ]
    with pytest.raises(FpkdError) as raised:
        read(tmp_path, "\n".join(rows))
    for problem in [
        "line 3: the id 'a' is also on line 2",
        "line 3: the dialogue 'd1' is in both train and test",
        "line 3: this turn ends before line 2 starts",
        "line 4: the end (4) is before the start (5)",
        "line 4: the split 'holdout' is not one of",
        "line 4: this labelled turn has no split",
        "line 5: the start 'soon' is not a time",
        "line 6: 8 cells under 7 columns",
        "line 7: a quotation mark is out of place",
    ]:
        assert problem in str(raised.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows under a column named text or audio or video"),
        ("text,label\n", "no rows under"),
        ("thing,label\na.wav,joy\n", "no rows under"),
        (b"PK\x03\x04\x00\xff\x00", "saved as CSV"),
        ("text,Text\na,b\n", "two columns named 'text'"),
        pytest.param('{"text": ' + "[" * 100_000, "line 1: this is not one JSON object", id="deep"),
        pytest.param('text\n"' + "word " * 30_000, "line 2: a cell is too long, or its closing", id="unclosed"),
        ('audio,start,end\na,1.5,"1,200"\n', "line 2: '1,200' may have a thousands separator"),
        ("audio;start;end\na;1,5;1.200\n", "line 2: '1.200' may have a thousands separator"),
        pytest.param("audio,start\na," + "9" * 5000, r"line 2: the start '9{80}\.\.\.' is not a time", id="digits"),
        ('{"text": "a"}\n[1]\n', "line 2: this is not one JSON object"),
    ],
)
def test_read_manifest_fails(tmp_path, content, message):
    with pytest.raises(FpkdError, match=message):
        read(tmp_path, content)


def test_a_fault_of_every_row_hides_no_other(tmp_path):
    with pytest.raises(FpkdError) as raised:
        read(tmp_path, "id,text,start\n" + "a,Hi,\n" * 100 + "b,Hi,{soon}\n")
    assert str(raised.value).splitlines()[-2:] == [
        "  line 7: the id 'a' is also on line 2 (and 94 more like it)",
        "  line 102: the start '{soon}' is not a time such as 83.5 or 00:01:23.5",
    ]


def test_words_that_look_like_something_else_stay_as_typed(tmp_path):
    words = ["NA", "None", "null", "nan", "007", "1e3", "<mask> </s> {turn} {0}"]
    turns = read(tmp_path, "\n".join(["id,speaker,text", *(f"{word},{word},{word}" for word in words)])).turns
    assert [(turn.id, turn.speaker, turn.text) for turn in turns] == [(word,) * 3 for word in words]


def test_half_an_emoji_can_be_encoded(tmp_path):
    assert read(tmp_path, r'{"text": "a \ud83d"}').turns[0].text == "a \ufffd"


WORDS = st.text(st.sampled_from(" ,;|\t\n\"'\\{}<>/#=a0\xe9\u2019\u2028\u65e5\U0001f600"), max_size=20).map(str.strip)


@given(
    st.lists(WORDS, min_size=1, max_size=6),
    st.sampled_from([*",;|\t", "JSON"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_words_come_back_as_written(tmp_path_factory, texts, separator, encoding):
    rows = [{"id": f"00{number}", "text": text} for number, text in enumerate(texts)]
    content = io.StringIO()
    if separator == "JSON":
        content.writelines(json.dumps(row, ensure_ascii=False) + "\r\n" for row in rows)
    else:
        csv.writer(content, delimiter=separator).writerows([rows[0], *(row.values() for row in rows)])
    turns = read(tmp_path_factory.getbasetemp(), content.getvalue().encode(encoding)).turns
    assert [{"id": turn.id, "text": turn.text} for turn in turns] == rows


@given(st.sampled_from(list(FORMS)), st.integers(0, 140), st.integers(0, 20), st.binary(max_size=8))
def test_a_damaged_manifest_is_read_or_refused_by_name(tmp_path_factory, form, place, lost, noise):
    content = FORMS[form] if isinstance(FORMS[form], bytes) else FORMS[form].encode()
    try:
        turns = read(tmp_path_factory.getbasetemp(), content[:place] + noise + content[place + lost :]).turns
    except FpkdError as error:
        assert "manifest.csv" in str(error)
    else:
        assert len({turn.id for turn in turns}) == len(turns) > 0


@given(st.integers(0, 10**8), st.sampled_from(".,"))
def test_a_time_is_the_same_in_any_form(milliseconds, mark):
    seconds, rest = divmod(milliseconds, 1000)
    wholes = [
        seconds,
        f"{seconds // 60}:{seconds % 60:02}",
        f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}",
    ]
    assert {parse_seconds(f"{whole}{mark}{rest:03}") for whole in wholes} == {milliseconds / 1000}
