"""Transcripts as Zoom, Teams, Meet, Otter, YouTube and WhisperX write them."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fpkd import FpkdError
from fpkd.pipeline.corpora.subtitles import is_transcript, read_subtitles, read_transcript

FIRST, SECOND = "The bus left early.", "Then we walk, I suppose."
UUID = "0b5c6a4e-1d1f-4a6e-9e3a-6c1f2b7d9a01"
SEGMENTS = [
    {"start": 1.0, "end": 4.0, "text": f" {FIRST}", "speaker": "Anna Lee", "words": [{"word": "The"}]},
    {"start": 4.0, "end": 6.0, "text": SECOND, "speaker": "Ben"},
]
EXPORTS = {
    "zoom.vtt": f"WEBVTT\n\n1\n00:00:01.000 --> 00:00:04.000\nAnna Lee: {FIRST}\n\n"
    f"2\n00:00:04.000 --> 00:00:06.000\nBen: {SECOND}\n",
    "teams.vtt": f"WEBVTT\n\nNOTE language:en-US\n\n{UUID}/9-0\n00:00:01.000 --> 00:00:04.000\n"
    f"<v Anna Lee>The bus\nleft early.</v>\n\nNOTE Confidence: 0.9\n\n{UUID}/12-0\n00:00:04.000 --> 00:00:06.000\n"
    f"<v Ben>{SECOND}</v>\n",
    "teams-copied.txt": f"0:0:1.0 --> 0:0:4.0\nAnna Lee\n{FIRST}\n0:0:4.0 --> 0:0:6.0\nBen\n{SECOND}\n",
    "teams.txt": f"Trip\nMarch 4, 2026, 10:00AM\n6s\n\nBen started transcription\n\nAnna Lee   0:01\n{FIRST}\n"
    f"Ben   0:04\n{SECOND}\nBen stopped transcription\n",
    "teams-events.txt": f"Trip\n\nAnna Lee   0:01\n{FIRST}\n\nBen joined the meeting\nCole, Kim left the meeting\n\n"
    f"Ben   0:04\n{SECOND}\n",
    "teams-german.txt": f"Reise\n\nBen Transkription gestartet\n\nAnna Lee   0:01\n{FIRST}\n\nBen   0:04\n{SECOND}\n\n"
    "Ben Transkription beendet\n",
    "youtube-panel.txt": f"0:01\n1 second\nAnna Lee: {FIRST}\n0:04\n4 seconds\nBen: {SECOND}\n",
    "meet.srt": f"1\n00:00:01,000 --> 00:00:04,000\n(Anna Lee)\n{FIRST}\n\n"
    f"2\n00:00:04,000 --> 00:00:06,000\n(Ben)\n{SECOND}\n",
    "meet.sbv": f"0:00:01.000,0:00:04.000\n(Anna Lee) {FIRST}\n\n0:00:04.000,0:00:06.000\n(Ben) {SECOND}\n",
    "meet.txt": f"Attendees\nAnna Lee, Ben\nTranscript\n00:00:01\n\nAnna Lee: {FIRST}\n\n00:00:04\n\nBen: {SECOND}\n"
    "Meeting ended after 00:00:07\n",
    "youtube.sbv": f"0:00:01.000,0:00:04.000\n>> Anna Lee: The bus[br]left early.\n\n"
    f"0:00:04.000,0:00:06.000\n>> Ben: {SECOND}\n",
    "otter.txt": f"Trip\nMon, Jan 04, 2027 10:00AM\n0:07\n\nSPEAKERS\nAnna Lee, Ben\n\nAnna Lee  0:01  \n{FIRST}\n\n"
    f"Ben  0:04  \n{SECOND}\n\nTranscribed by https://otter.ai\n",
    "zoom.txt": f"[Anna Lee] 00:00:01\n{FIRST}\n\n[Ben] 00:00:04\n{SECOND}\n",
    "closed_caption.txt": f"00:00:01 Anna Lee: {FIRST}\n00:00:04 Ben: {SECOND}\n",
    "whisperx.json": json.dumps({"segments": SEGMENTS, "word_segments": [], "language": "en"}, indent=1),
    "segments.json": json.dumps(SEGMENTS),
    "whisperx.tsv": f"start\tend\tspeaker\ttext\n1000\t4000\tAnna Lee\t{FIRST}\n4000\t6000\tBen\t{SECOND}\n",
    "whisper.txt": f"[00:01.000 --> 00:04.000]  [Anna Lee]: {FIRST}\n[00:04.000 --> 00:06.000]  [Ben]: {SECOND}\n",
}


def write(text, name="talk.vtt", encoding="utf-8"):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def read(text, name="talk.vtt"):
    return read_subtitles(write(text, name))


def timed(*cues):
    return "WEBVTT\n\n" + "".join(f"00:{start:06.3f} --> 00:{end:06.3f}\n{body}\n\n" for start, end, body in cues)


def said(*bodies):
    return [(cue.speaker, cue.text) for cue in read(timed(*((n, n + 1, body) for n, body in enumerate(bodies))))]


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize(
    ("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-16"), ("\r\r\n", "utf-8-sig"), (" \n", "utf-8")]
)
def test_every_export_gives_the_same_turns(name, newline, encoding):
    path = write(EXPORTS[name].replace("\n", newline), name, encoding)
    assert is_transcript(path)
    assert read_transcript(path) == ([(1, 4, "Anna Lee", FIRST), (4, 6, "Ben", SECOND)], "recording")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "text\nAnna: Hello.\nBen: Hello.\n"),
        ("a.txt", "Our turns\n\ntext\n10:30\nAnna  0:01\nHello.\n"),
        ("a.txt", "time,text\n00:00:01 x,Hello.\n"),
        ("a.txt", "sentence,when\nHello.,Monday  10:30\nBye.,Monday  10:31\n"),
        ("a.tsv", "Unnamed: 0\ttext\tstart\n0\tHello.\t0:01\n1\tBye.\t0:02\n"),
        ("a.tsv", "start\tend\ttext\n1\t4\tHello.\n4\t9\tBye.\n"),
        ("a.tsv", "start\tend\ttext\tlabel\n1000\t4000\tHello.\tjoy\n"),
        ("a.json", '{"text": "Hello.", "start": 1, "end": 2}\n'),
        ("a.json", '{"text": "Anna: Hello."}\n{"text": "00:01.000 --> 00:02.000"}\n'),
        ("a.json", '{"audio": "a.wav", "segments": [{"start": 0, "end": 1, "text": "Hello."}]}\n'),
        ("a.json", '[{"audio": "a.wav", "start": 0, "end": 1, "text": "Hello."}]\n'),
        ("a.txt", ""),
    ],
)
def test_a_manifest_is_no_transcript(name, text):
    assert not is_transcript(write(text, name))


@pytest.mark.parametrize(
    ("span", "expected"),
    [
        ("0:0:1.5 --> 0:0:3.25", (1.005, 3.025)),
        ("0:0:4.90 --> 0:0:4.640", (4.09, 4.64)),
        ("0:10:14.90 --> 0:10:14.640", (614.09, 614.64)),
        ("0:00:01.5 --> 0:00:03.25", (1.5, 3.25)),
        ("00:00:01,000 --> 00:00:03,000{\\an8}", (1, 3)),
        ("{\\an8}00:00:01,000-->00:00:03,000 {\\pos(1,2)} {y:i} X1:40", (1, 3)),
        ("00:00:01,000 \u2014> 00:00:03,000", (1, 3)),
    ],
)
def test_times(span, expected):
    assert read(f"WEBVTT\n\n{span}\nHello.\n") == [(*expected, "", "Hello.")]


def test_words_after_an_empty_line_stay():
    text = timed((1, 2, "\nOne."), (2, 3, "Two\n\nand three."), (3, 4, "\n42"), (4, 5, ""))
    text += "a name\n00:05.000 --> 00:06.000\n10:30 -> 11:00 is lunch\n\nNOTE not said\nnor this\n"
    assert [cue.text for cue in read(text)] == ["One.", "Two and three.", "42", "10:30 -> 11:00 is lunch"]
    doubled = EXPORTS["zoom.vtt"].replace("\n", "\n\n")
    assert [cue.text for cue in read(doubled)] == [FIRST, SECOND]


@pytest.mark.parametrize(
    "span", ["00:00:04,000 - 00:00:06,000", "O0:00:04,000 --> 00:00:06,000", "00:00:04,0", "1:2 --> {x}"]
)
def test_a_broken_span_is_named_and_joins_no_words(span):
    with pytest.raises(FpkdError, match=r"line 6: .* is not a span"):
        read(f"1\n00:00:01,000 --> 00:00:03,000\nHi.\n\n2\n{span}\nHo.\n")


@pytest.mark.parametrize("mark", ["<u>{}</u>", '<font color="#0f0">{}</font>', "<c.on>{}</c>", "{{\\b1}}{}{{\\b0}}"])
@pytest.mark.parametrize("name", ["", "[SPEAKER_00]: "])
def test_a_highlighted_sentence_is_one_turn_each_time_it_is_said(mark, name):
    bodies = [f"{name}{mark.format('Go')} now.", f"{name}Go now.", f"{name}Go {mark.format('now.')}"] * 2
    cues = read(timed(*((n, n + 1, body) for n, body in enumerate(bodies))))
    assert cues == [(0, 3, name[1:-3], "Go now."), (3, 6, name[1:-3], "Go now.")]


def test_youtubes_scrolling_and_lingering_lines():
    rolling = timed(
        (0, 1.99, " \nno<00:00:01.000><c> way</c>"),
        (1.99, 2, "no way\n "),
        (2, 3.99, "no way\nno<00:00:03.000><c> way</c>"),
        (3.99, 4, "no way\n "),
        (4, 6, "no way\nit<00:00:05.000><c> left</c>"),
    )
    expected = [(0, 2, "", "no way"), (2, 4, "", "no way"), (4, 6, "", "it left")]
    assert read(rolling) == expected
    assert read(timed((0, 4, "no way"), (2, 6, "no way"), (4, 6, "it left"))) == expected
    overlapping = timed((0, 3, "<v Anna>One."), (2, 5, "<v Ben>Two."), (4, 6, "<v Anna>Three."))
    assert [cue.end for cue in read(overlapping)] == [3, 5, 6]


def test_growing_captions():
    assert said("Anna: The", "Anna: The bus", f"Anna: {FIRST}", "Ben: Oh.") == [("Anna", FIRST), ("Ben", "Oh.")]


def test_layers_are_one_line_and_a_chorus_is_not():
    events = [(0, "", "{\\bord6}Hi."), (0, "Ben", "Ho."), (1, "Anna", "Hi."), (2, "Anna", "Hi."), (0, "Cy", "Ho.")]
    text = "[Events]\n" + "".join(f"Dialogue: {n},0:00:01.00,0:00:03.00,A,{who},0,0,0,,{s}\n" for n, who, s in events)
    assert read(text, "talk.ass") == [(1, 3, "Anna", "Hi."), (1, 3, "Ben", "Ho."), (1, 3, "Cy", "Ho.")]


@pytest.mark.parametrize(
    "name",
    [
        "Eva van der Berg",
        "Eva berg",
        "eva",
        "he wei",
        "Eva's iPhone",
        "Eva Berg (she/her)",
        "Berg, Eva",
        "+1 415 555 0100",
        'Eva "E" Berg',
        "Eva Berg | Head of Sales",
    ],
)
def test_any_name_may_speak_once_in_zoom(name):
    found = said("Anna Lee: One.", "Ben: Two.", "Anna Lee: Three.", f"{name}: Four.", "Five.", "The plan is: Go.")
    assert found[3:] == [(name, "Four."), (name, "Five."), (name, "The plan is: Go.")]


def test_otter_names_only_a_paragraphs_first_caption_and_whisperx_every_one():
    found = said("Anna Lee: So", *"abcdefg", "Ben: And", "h")
    assert [speaker for speaker, _ in found] == ["Anna Lee"] * 8 + ["Ben"] * 2
    found = said("[SPEAKER_00]: One.", "Two.", "[SPEAKER_01]: Three.")
    assert found == [("SPEAKER_00", "One."), ("", "Two."), ("SPEAKER_01", "Three.")]


def test_names_in_parentheses_and_notes_of_sounds():
    found = said(
        "(Anna (she/her))\nOne.\n\n(ben)\nTwo.", "(Cy)\n(laughs) Three.", "()\nFour.", "(Cy)\nFive.", "(Laughter)"
    )
    assert found == [
        ("Anna (she/her)", "One."),
        ("ben", "Two."),
        ("Cy", "(laughs) Three."),
        ("", "Four."),
        ("Cy", "Five."),
    ]
    notes = ["(Laughter)\nOne.", "(DOOR SLAMS) Two.", "(Laughter)\nThree.", "(in French) Four."]
    assert said("(Thunder) Run!", "Why?") == [("", "(Thunder) Run!"), ("", "Why?")]
    assert said(*notes) == [("", note.replace("\n", " ")) for note in notes]
    assert said("\uff08笑\uff09", "\uff3b拍手\uff3d", "はい。", "\u3010音楽\u3011", "\uff08雨の音)") == [("", "はい。")]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("- Hi. - Go away.", ["Hi.", "Go away."]),
        ("-Hi. -Go away.", ["Hi.", "Go away."]),
        ("-Hi!-Go away.", ["Hi!", "Go away."]),
        ("\u2013 How many? \u2013 5.", ["How many?", "5."]),
        ("Hi. - Go away.", ["Hi.", "Go away."]),
        ("&gt;&gt; Hi &gt;&gt; Go away", ["Hi", "Go away"]),
        (
            "- The U.S.-China deal - well-known - is off. -5 today.",
            ["The U.S.-China deal - well-known - is off. -5 today."],
        ),
    ],
)
def test_two_speakers_on_one_line(line, expected):
    assert [text for _, text in said(line)] == expected


@pytest.mark.parametrize(
    "text",
    [
        'start\tend\ttext\n1000\t4000\t"Go, now\n4000\t6000\tplease."\n',
        'Trip\n\n"start";"end";"text"\n"1000";"4000";"""Go,\nnow"\n4000;6000;"please."""\n;;\n',
        json.dumps([{"start": 1, "end": 4, "text": '\x1b[32m"Go, now\0'}, {"start": 4, "end": 6, "text": 'please."'}]),
    ],
)
def test_whispers_tables_also_as_other_programs_save_them(text):
    assert read(text, "talk.txt") == [(1, 4, "", '"Go, now'), (4, 6, "", 'please."')]


def test_otters_paragraphs():
    text = "Speaker 1  59:58  \n10:30\n\n59:59\nSee you at 10:30\n\nUnknown Speaker  1:00:02  \nBye.\n"
    assert read(text, "talk.txt") == [
        (3598, 3599, "Speaker 1", "10:30"),
        (3599, 3602, "Speaker 1", "See you at 10:30"),
        (3602, 3603, "Unknown Speaker", "Bye."),
    ]


def test_zooms_times_of_day():
    text = "[Anna] 23:59:58\nOne.\n\n[Ben] 00:00:03\nTwo.\n"
    assert read_transcript(write(text, "a.txt")) == ([(0, 5, "Anna", "One."), (5, 6, "Ben", "Two.")], "first turn")
    cues, origin = read_transcript(write(text, "2026-03-04 23.59.50 Trip/a.txt"))
    assert ([cue.start for cue in cues], origin) == ([8, 13], "folder")


@pytest.mark.parametrize(
    "text", ["Anna: One.\nBen: Two.\nAnna: Three.\n", "Transcript\nAnna: One.\nBen: Two.\n00:05:00\nAnna: Three.\n"]
)
def test_a_transcript_without_a_time_for_each_turn(text):
    cues, origin = read_transcript(write(text, "talk.txt"))
    assert ([cue[2:] for cue in cues], origin) == ([("Anna", "One."), ("Ben", "Two."), ("Anna", "Three.")], "none")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"segments": [{"start": NaN, "end": 1, "text": "Hi."}]}', "segment 1: its start"),
        ("a.json", '{"segments": [], "language": "en"}', "no subtitles with words"),
        ("a.tsv", "start\tend\ttext\n0\t900\tA\n900\t1800\tB\nsoon\t3\tC\n", "line 4: its start and end"),
        ("chat.txt", "10:00:03\t From Anna to Everyone : Hello\n", "a meeting's chat"),
        ("a.txt", "Anna  9:00\nOne.\n\nBen  0:04\nTwo.\n", "line 4: this time is earlier"),
        ("a.docx", "PK", "export the transcript as WebVTT"),
    ],
)
def test_refusals_name_the_cause(name, text, message):
    with pytest.raises(FpkdError, match=message):
        read(text, name)


@settings(max_examples=300, deadline=None)
@given(
    st.sampled_from(list(EXPORTS)), st.integers(0, 250), st.integers(0, 9), st.text('\n\t {}[]()<>:,.-"09a', max_size=4)
)
def test_a_damaged_export_is_read_or_refused(name, place, lost, added):
    try:
        cues = read(EXPORTS[name][:place] + added + EXPORTS[name][place + lost :], name)
    except FpkdError as error:
        assert name in str(error)
    else:
        assert all(0 <= cue.start <= cue.end and cue.text for cue in cues)


def test_chapters_in_youtubes_panel_are_not_words_and_a_second_line_is():
    panel = "Intro\n0:00\nthe bus left\n0:02\nso we walk\n{}\n0:04\nit is far\n"
    assert [cue.text for cue in read(panel.format("The long way"), "a.txt")][1] == "so we walk"
    assert [cue.text for cue in read(panel.format("the long way"), "a.txt")][1] == "so we walk the long way"
