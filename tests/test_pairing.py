"""Finding a folder's recordings, and each one's transcript."""

from pathlib import Path

import pytest
import soundfile
from support.media import hum

from fpkd.core.log import Log
from fpkd.pipeline.corpora.subtitles import OWN_HEADER
from fpkd.prediction.folders import find_recordings, subtitles_beside

ZOOM = "GMT20260304-100000_Recording"
TEAMS = "Trip-20260304_100000-Meeting Recording"
VIDEO = "A talk [dQw4-9WgXcQ]"


def folder_of(*names):
    Path("in").mkdir()
    for name in names:
        Path("in", name).write_text("00:01.000 --> 00:02.000\nHello.\n")


def chosen(recording, language=None):
    """The transcript's name, which is the same for the file as in its folder, and the notices of each."""
    alone, together = Log(quiet=True), Log(quiet=True)
    found = subtitles_beside(Path("in", recording), language, alone)
    assert {r.name: r.subtitles for r in find_recordings(Path("in"), language, together, paired=True)}[
        recording
    ] == found
    return found and found.name, ["\n".join(log.notices) for log in (alone, together)]


@pytest.mark.parametrize(
    ("recording", "transcript", "others"),
    [
        (f"{ZOOM}_1920x1080.mp4", f"{ZOOM}.transcript.vtt", [f"{ZOOM}.cc.vtt", f"{ZOOM}.m4a", f"{ZOOM}newChat.txt"]),
        (f"{ZOOM}_gallery_1280x720.mp4", f"{ZOOM}.cc.vtt", []),
        (f"{ZOOM}_avo_640x360 (1).mp4", f"{ZOOM}.transcript (1).vtt", [f"{ZOOM}.m4a", f"{ZOOM}.transcript.vtt"]),
        (f"{ZOOM}.m4a", f"{ZOOM}.transcript.vtt", []),
        ("audio_only.m4a", "closed_caption.txt", ["zoom_0.mp4", "chat.txt"]),
        ("video1449382767.mp4", "meeting_saved_closed_caption.txt", ["audio1449382767.m4a"]),
        (f"{TEAMS}.mp4", "Trip.vtt", ["other.mp4"]),
        (f"{TEAMS}.mp4", f"{TEAMS}-en-US.vtt", ["Trip.docx"]),
        ("Trip - 2026_03_04 10_00 CET - Recording.mp4", "Trip - 2026_03_04 10_00 CET - Transcript.txt", []),
        ("Trip.mp3", "Trip_otter_ai.srt", ["Trip_otter_ai.txt"]),
        ("Trip.mp3", "Trip_otter.ai.txt", []),
        (f"{VIDEO}.webm", f"{VIDEO}.en.vtt", [f"{VIDEO}.info.json"]),
        (f"{VIDEO}.f251.webm", f"{VIDEO}.de-orig.vtt", [f"{VIDEO}.en.vtt"]),
        ("talk.mp4", "captions.sbv", []),
        ("talk.wav", "talk.srt", ["talk.vtt", "talk.tsv", "talk.txt", "talk.fr.srt"]),
        ("Caf\xe9 v1.2.MP4", "cafe\u0301 v1.2.mp4.SRT", []),
    ],
)
def test_a_transcript_is_found_under_its_tools_name(recording, transcript, others):
    folder_of(recording, transcript, *others)
    assert chosen(recording)[0] == transcript


@pytest.mark.parametrize(
    ("recording", "unused", "others"),
    [
        ("talk.mp4", "talk.en.vtt", ["talk.fr.vtt"]),
        ("talk.mp4", "talk draft.srt", []),
        ("talk.mp4", "talk.docx", []),
        ("zoom_0.mp4", "closed_caption.txt", ["zoom_1.mp4"]),
        (f"{TEAMS}.mp4", "Trip.vtt", ["Trip-20260311_100000-Meeting Recording.mp4"]),
    ],
)
def test_a_doubtful_transcript_is_named_and_not_used(recording, unused, others):
    folder_of(recording, unused, *others)
    found, notices = chosen(recording)
    assert found is None
    assert all(unused in said for said in notices)


@pytest.mark.parametrize("text", ["00:00:03\tAnna:\tHello\n", "0:00 Intro\n2:30 The trip\n9:10 Thanks\n"])
def test_a_chat_or_a_list_of_chapters_is_not_used(text):
    folder_of("talk.mp4")
    Path("in/talk.txt").write_text(text)
    found, notices = chosen("talk.mp4")
    assert found is None
    assert all("Not using in/talk.txt" in said for said in notices)


def test_the_spoken_language_chooses():
    folder_of("talk.mp4", "talk.en-GB.vtt", "talk.fr.vtt")
    assert [chosen("talk.mp4", language)[0] for language in ("en", "fr", "de")] == [
        "talk.en-GB.vtt",
        "talk.fr.vtt",
        None,
    ]


def test_anothers_transcript_a_manifest_and_predictions_are_not_used():
    folder_of("talk.mp4", "talk.fr.mp4", "talk.fr.srt")
    Path("in/talk.txt").write_text("text\nHello.\n")
    Path("in/talk.vtt").write_text(f"{OWN_HEADER}\n\n00:01.000 --> 00:02.000\n[no label] Hello.\n")
    assert (chosen("talk.mp4")[0], chosen("talk.fr.mp4")[0]) == (None, "talk.fr.srt")


def test_every_file_is_read_or_named():
    folder_of("notes.txt", "data.bin", ".old.wav", ".DS_Store")
    for name, kind in (("a.sph", "NIST"), ("b.001", "WAV"), ("c", "FLAC")):
        soundfile.write(f"in/{name}", hum(1, "hap"), 16000, format=kind)
    Path("in/link").symlink_to(Path.cwd())
    log = Log(quiet=True)
    assert [r.name for r in find_recordings(Path("in"), None, log, paired=True)] == ["a.sph", "b.001", "c"]
    assert [notice.partition(": ")[2] for notice in log.notices] == [".old.wav.", "link.", "data.bin, notes.txt."]
