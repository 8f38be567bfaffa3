"""A folder for each class, and Whisper's files, as datasets."""

import json
from pathlib import Path

import pytest
import soundfile
from support.media import hum

import fpkd
from fpkd import FpkdError
from fpkd.cache.index import Index
from fpkd.pipeline.corpora.manifest import read_manifest


def make(*names):
    for path in (Path("data", name) for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".wav":
            soundfile.write(path, hum(1), 16000)
        else:
            path.write_text("Some words.\n")
    return Path("data")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["Awe/1.wav", "pride/1.wav", "pride/._1.wav", "README.txt"], [("awe", None, ""), ("pride", None, "")]),
        (["test/1.wav", "train/a/1.wav", "val/b/1.wav"], [(None, "test", ""), ("a", "train", ""), ("b", "dev", "")]),
        (["wav/Actor_1/a/1.wav", "wav/Actor_2/b/1.wav"], [("a", None, "Actor_1"), ("b", None, "Actor_2")]),
        (["happy/x/1.wav", "sad/y/1.wav"], [("happy", None, ""), ("sad", None, "")]),
        (["neg/1.txt", "pos/1.txt"], [("neg", None, ""), ("pos", None, "")]),
    ],
)
def test_folders_name_the_classes_splits_and_speakers(names, expected):
    assert [(turn.label, turn.split, turn.speaker) for turn in read_manifest(make(*names)).turns] == expected


def test_levels_that_leave_doubt_are_chosen():
    folder = make("jo/awe/1.wav", "jo/awe/1.txt", "al/pride/1.wav")
    with pytest.raises(FpkdError, match=r"folder1 \(al, jo\) or folder2 \(awe, pride\)"):
        read_manifest(folder)
    turn = read_manifest(folder, columns="speaker=folder1").turns[1]
    assert (turn.id, turn.speaker, turn.label, turn.text) == ("jo/awe/1", "jo", "awe", "Some words.")
    assert turn.audio.path == str(Path("data/jo/awe/1.wav").resolve())


def test_actors_are_no_classes():
    with pytest.raises(FpkdError, match="neither a folder for each class"):
        read_manifest(make("Actor_01/1.wav", "Actor_02/1.wav"))


def test_a_clip_that_moves_to_another_class_is_a_change():
    corpus = read_manifest(make("joy/1.wav", "joy/2.wav", "sad/3.wav"))
    index = Index("data", "small", corpus.source, corpus.turns, {})
    make("notes.csv", ".DS_Store")
    assert not index.manifest_has_changed()
    Path("data/joy/2.wav").rename("data/sad/2.wav")
    assert index.manifest_has_changed()


def test_predictions_come_with_the_folders_labels(trained):
    turns = fpkd.predict(trained[0], make("joy/1.wav", "sad/1.wav"), transcribe=False).turns
    assert [turn.extra["label"] for turn in turns] == ["joy", "sad"]


@pytest.mark.parametrize("source", ["data", "data/talk.json"])
@pytest.mark.parametrize("added", [{}, {"label": "joy", "valence": 0.5}])
def test_whispers_segments_are_turns_of_the_recording_beside_them(source, added):
    make("talk.wav")
    segment = {"id": 0, "start": 0.25, "end": 1.0, "text": " Hi.", "speaker": "SPEAKER_00", "words": [{"word": "Hi."}]}
    Path("data/talk.json").write_text(json.dumps({"text": " Hi.", "segments": [segment | added], "language": "en"}))
    Path("data/talk.srt").write_text("1\n00:00:00,250 --> 00:00:01,000\nHi.\n")
    (turn,) = read_manifest(Path(source)).turns
    assert (turn.speaker, turn.text, turn.audio.start, turn.audio.end) == ("SPEAKER_00", "Hi.", 0.25, 1)
    assert (turn.label, turn.extra) == (("joy", {"valence": "0.5"}) if added else (None, {}))


def test_whispers_json_that_is_cut_short_is_refused_with_its_line():
    Path("talk.json").write_text('{"segments": [\n{"start": 0, "end": 1, "text": "Hi."},\n')
    with pytest.raises(FpkdError, match=r"talk\.json as Whisper's JSON: .*line 3"):
        read_manifest(Path("talk.json"))
