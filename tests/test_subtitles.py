"""Subtitles as people have them."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpkd import FpkdError
from fpkd.pipeline.corpora.subtitles import Cue, read_subtitles

SRT = "1\n00:00:01,000 --> 00:00:02,500\nAnna: I got <i>the job</i>!\n\n2\n00:00:03,000 --> 00:00:04,000\nBen: R&D?\n"
VTT = """WEBVTT

NOTE a note

first
00:01.000 --> 00:02.500 align:start
<v.loud Anna>I got <00:01.500><c>the</c> <00:02.000>job!</v>

NOTE another

second
00:03.000 --> 00:04.000
<v Ben>R&amp;D?
"""
ASS = """[Script Info]
ScriptType: v4.00+

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:03.00,0:00:04.00,Default,Ben,0,0,0,,R&D?
Comment: 0,0:00:00.00,0:00:09.00,Default,,0,0,0,,not said
Dialogue: 0,0:00:01.00,0:00:02.50,Default,Anna,0,0,0,,{\\an8}I got\\N{\\i1}the job{\\i0}!
"""


def read(text, encoding="utf-8", newline="\n"):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "talk.srt").write_text(text, encoding, newline=newline)
        return read_subtitles(Path(folder, "talk.srt"))


def srt(*bodies):
    return "".join(f"{n + 1}\n00:00:{n:02},000 --> 00:00:{n + 1:02},000\n{body}\n\n" for n, body in enumerate(bodies))


@pytest.mark.parametrize("text", [SRT, VTT, ASS])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_every_format_gives_the_same_turns(text, encoding, newline):
    assert read(text, encoding, newline) == [Cue(1, 2.5, "Anna", "I got the job!"), Cue(3, 4, "Ben", "R&D?")]


def test_two_speakers_in_one_caption_share_its_time():
    assert read(srt("- You too?\n- Me, never ever again,\nno")) == [
        Cue(0, 0.25, "", "You too?"),
        Cue(0.25, 1, "", "Me, never ever again, no"),
    ]


@pytest.mark.parametrize(
    ("bodies", "expected"),
    [
        (["Listen: no.", "Why?", "It's 10:30.", "So?"], ["", "", "", ""]),
        (["MAN 2: No.", "Why?", "Well.", "So?"], ["MAN 2", "", "", ""]),
        (["Dr. Lee: No.", "Never.", ">> Anna: Why?", "- Because."], ["Dr. Lee", "Dr. Lee", "Anna", ""]),
        (["anna lee: No.", "[SPEAKER_01]: Why?", "Lee, Jo (Guest): So"], ["anna lee", "SPEAKER_01", "Lee, Jo (Guest)"]),
        (["Anna: No.", "I said: no.", "Ben: Why?", "I said: no."], ["Anna", "Anna", "Ben", "Ben"]),
    ],
)
def test_which_prefixes_are_speakers(bodies, expected):
    assert [cue.speaker for cue in read(srt(*bodies))] == expected


def test_words_stay_and_descriptions_go():
    cues = read(srt("a <mask> b, 1 < 2 {x}", "[door slams]", "42\0", "\x1b[32mNo!\x1b[0m", "No!", "No!", "-5 degrees"))
    assert [cue.text for cue in cues] == ["a <mask> b, 1 < 2 {x}", "42", "No!", "No!", "No!", "-5 degrees"]


@pytest.mark.parametrize(("words", "encoding"), [("Я очень рад", "cp1251"), ("我很高兴见到你", "gbk")])
def test_another_scripts_legacy_encoding_fails(words, encoding):
    with pytest.raises(FpkdError, match="must be saved as UTF-8"):
        read(srt(words), encoding)
    assert read(srt("Déjà vu, þýðing……………"), "cp1252")[0].text == "Déjà vu, þýðing……………"


def test_bad_times_are_all_named():
    text = "1\n00:00:05,000 --> 00:00:04,000\nHi\n\n2\n00:00:06,000 --> soon\nHo\n"
    with pytest.raises(FpkdError, match=r"line 2: this subtitle ends before it starts\n  line 6: .* is not a span"):
        read(text)


@given(st.lists(st.lists(st.text("abcXYZé字'.?09", min_size=1), min_size=1, max_size=6).map(" ".join), min_size=1))
def test_plain_words_come_back_as_they_were(bodies):
    assert read(srt(*bodies)) == [Cue(n, n + 1, "", body) for n, body in enumerate(bodies)]


def test_real_files(real_data):
    def texts(name):
        return [cue.text for cue in read_subtitles(real_data / "subtitles" / name)]

    assert [len(texts(f"TOS-{language}.srt")) for language in ("en", "no", "ru")] == [76, 76, 76]
    assert "å" in texts("TOS-no.srt")[1]
    assert not any("NOTE" in text or "-" in text for text in texts("comments.vtt"))
    assert not any("<" in text for text in texts("cue_tags.vtt"))
    assert [text.split()[0] for text in texts("youtube_dl.vtt")] == ["yeah", "what", "this"]
    with pytest.raises(FpkdError, match="no subtitles with words"):
        texts("no_captions.vtt")
