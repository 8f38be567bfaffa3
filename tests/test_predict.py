"""Labelling new recordings with a trained run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support.caches import read_csv
from support.commands import Ran
from support.media import hum
from support.models import save_model, write_encoders
from support.runs import write_manifest, write_talk

import fpkd
from fpkd import FpkdError
from fpkd.pipeline.corpora.subtitles import read_subtitles
from fpkd.prediction import features, folders

CLASSES = ["anger", "joy", "sadness"]
EVERY = ["text", "audio", "video"]


@pytest.fixture(scope="module")
def predictor(trained):
    with fpkd.Predictor(trained[0]) as loaded:
        yield loaded


@pytest.fixture
def held_out(trained):
    return [row for row in trained[1] if row["split"] == "test"]


@pytest.fixture
def subtitles(held_out):
    cues = (f"00:00:0{r['start']},000 --> 00:00:0{r['end']},000\n{r['speaker']}: {r['text']}\n\n" for r in held_out)
    Path("talk.srt").write_text("".join(cues))
    return "talk.srt"


def numbers(rows):
    return np.array([[float(row[f"p_{name}"]) for name in CLASSES] for row in rows])


def chances(prediction):
    return np.array([list(turn.probabilities.values()) for turn in prediction.turns])


def stored(run):
    return numbers(row for row in read_csv(run / "predictions.csv") if row["split"] == "test")


def test_a_copied_run_gives_the_test_splits_media_what_fit_stored(trained, held_out):
    shutil.copytree(trained[0], "copy")
    ran = Ran("predict", "copy", write_manifest(Path("test.csv"), held_out), "--out", "out.csv", "--json")
    rows = read_csv(Path("out.csv"))
    first = ["id", "dialogue", "speaker", "start", "end", "text", "emotion", "confidence"]
    assert list(rows[0])[:11] == first + [f"p_{name}" for name in CLASSES]
    assert numbers(rows) == pytest.approx(stored(trained[0]), abs=0.002)
    assert np.abs(numbers(rows)[::-1] - stored(trained[0])).max() > 0.1, "other turns must fail the same check"
    assert (rows[0]["modalities"], rows[0]["room"], rows[0]["label"]) == ("text+audio+video", "'=A1", "anger")
    assert [turn["emotion"] for turn in ran.json["turns"]] == [row["emotion"] for row in rows]


def test_subtitles_and_rows_give_the_same(trained, predictor, held_out, subtitles, monkeypatch):
    assert chances(predictor.predict(held_out)) == pytest.approx(stored(trained[0]), abs=0.002)
    monkeypatch.setattr(features, "BYTES_IN_MEMORY", 1)
    result = predictor.predict(held_out[0]["video"], subtitles=subtitles, out="talk.vtt")
    assert chances(result) == pytest.approx(stored(trained[0]), abs=0.002)
    assert [(turn.speaker, turn.start, turn.modalities) for turn in result.turns[:2]] == [
        ("Anna", 0, EVERY),
        ("Ben", 1, EVERY),
    ]
    turn = result.turns[1]
    label = f"[{turn.emotion} {turn.confidence:.0%}; text+audio+video]"
    assert f"00:00:01.000 --> 00:00:02.000\n<v Ben>{label} {turn.text}\n" in Path("talk.vtt").read_text()
    assert read_subtitles(Path("talk.vtt")) == read_subtitles(Path(subtitles))
    alone = predictor.predict(subtitles)
    assert [(turn.end, turn.modalities) for turn in alone.turns] == [(n, ["text"]) for n in (1, 2, 3, 4)]


def test_a_runs_files_are_as_readable_as_any_other(trained):
    assert len({path.stat().st_mode for path in trained[0].rglob("*") if path.is_file()}) == 1


def test_one_head_can_be_chosen(trained):
    one, other, both = (chances(fpkd.predict(trained[0], ["Oh no.", "Yes!"], seed=seed)) for seed in (0, 1, None))
    assert (one + other) / 2 == pytest.approx(both, abs=1e-5)
    assert np.abs(one - other).max() > 1e-3
    with pytest.raises(FpkdError, match=r"has no seed 7\. Choose from: 0, 1"):
        fpkd.Predictor(trained[0], seed=7)


def test_a_long_dialogue_is_labelled_in_order_and_causally(predictor):
    lines = [f"Line {number}." for number in range(200)]
    whole = predictor.predict(lines)
    assert [turn.text for turn in whole.turns] == lines
    assert chances(whole)[:70] == pytest.approx(chances(predictor.predict(lines[:70])), abs=0.002)


def test_a_turn_with_nothing_gets_no_label(predictor):
    soundfile.write("quiet.wav", np.zeros(16000), 16000)
    rows = [{"text": "=1+1"}, {"audio": "quiet.wav"}, {"audio": "gone.wav"}]
    predictor.predict(rows, out="out.jsonl", allow_missing=True)
    said, quiet, gone = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert (said["text"], said["modalities"]) == ("=1+1", ["text"])
    assert (quiet["emotion"], quiet["probabilities"], quiet["masked"]["audio"]) == (None, {}, "silent")
    assert (gone["emotion"], gone["masked"]["audio"]) == (None, "missing file")


def test_explanations(predictor, held_out):
    whole = predictor.predict(held_out, explain=True, out="page.html")
    deaf = predictor.predict(held_out, modalities="text,video")
    for turn, other in zip(whole.turns, deaf.turns, strict=True):
        fall = turn.confidence - other.probabilities[turn.emotion]
        assert turn.explanation.influence["audio"] == pytest.approx(fall, abs=1e-4)
        assert sum(sum(face.weights) for face in turn.explanation.faces if face) == pytest.approx(1, abs=1e-4)
    assert "data:image/jpeg" in Path("page.html").read_text()
    assert deaf.turns[0].explanation is None


def test_a_clip_is_one_turn(predictor):
    write_talk(Path("clip.mp4"), ["hap"])
    (turn,) = predictor.predict("clip.mp4", text="Hooray!").turns
    (row,) = predictor.predict([{"video": "clip.mp4", "text": "Hooray!"}]).turns
    assert (turn.modalities, turn.probabilities) == (EVERY, row.probabilities)


def test_a_call_has_a_speaker_in_each_channel(predictor):
    left, right, rest = hum(1, "ang"), hum(1, "sad"), np.zeros(16000)
    soundfile.write("call.wav", np.stack([np.r_[left, rest], np.r_[rest, right]], 1), 16000)
    soundfile.write("sides.wav", np.r_[left, right], 16000)
    Path("call.srt").write_text("0:00:00,0 --> 0:00:01,0\nHi.\n\n0:00:01,0 --> 0:00:02,0\nHo.\n")
    split = predictor.predict("call.wav", modalities="audio")
    assert [turn.speaker for turn in split.turns] == ["Channel 1", "Channel 2"]
    assert "a speaker in each channel" in split.notices[-1]
    rows = [{"audio": "sides.wav", "start": n, "end": n + 1, "speaker": str(n)} for n in (0, 1)]
    assert chances(split) == pytest.approx(chances(predictor.predict(rows, modalities="audio")), abs=0.002)
    assert "Mixed to mono" in predictor.predict("call.wav", modalities="audio", channels="mix").notices[-1]
    with pytest.raises(FpkdError, match="needs sound with two channels"):
        predictor.predict("sides.wav", channels="split")


def test_a_folder_resumes_and_steps_over_a_bad_file(predictor, monkeypatch):
    Path("in/more").mkdir(parents=True)
    for seed, name in enumerate(["a.wav", "c.flac", "more/d.wav"]):
        soundfile.write(f"in/{name}", hum(1, "hap", seed), 16000)
    for name in ("b.mp4", "._a.wav", "notes.txt"):
        Path("in", name).write_text("not media")
    options = {"out": "out.csv", "modalities": "audio"}
    unbroken = predictor.predict("in", modalities="audio")
    assert (list(unbroken.failed), len(unbroken.turns)) == (["b.mp4"], 3)

    label, seen = fpkd.Predictor._label, []

    def interrupted(self, turns, *arguments, **named):
        seen.extend(turn.dialogue for turn in turns)
        if turns and seen == ["a.wav", "c.flac"]:
            raise KeyboardInterrupt
        return label(self, turns, *arguments, **named)

    monkeypatch.setattr(folders, "CHUNK_FILES", 1)
    monkeypatch.setattr(fpkd.Predictor, "_label", interrupted)
    with pytest.raises(KeyboardInterrupt):
        predictor.predict("in", **options)
    with Path("out.csv.unfinished").open("a") as journal:
        journal.write("0123 [{cut short")
    assert chances(predictor.predict("in", **options)) == pytest.approx(chances(unbroken), abs=0.002)
    assert seen == ["a.wav", "c.flac", "c.flac", "more/d.wav"]

    Path("in/b.mp4").unlink()
    soundfile.write("in/a.wav", hum(1, "sad"), 16000)
    predictor.predict("in", **options)
    assert seen[4:] == ["a.wav"]
    assert len(read_csv(Path("out.csv"))) == 3
    assert not Path("out.csv.unfinished").exists()


def test_transcripts_and_manifests_share_their_endings(predictor):
    Path("otter.txt").write_text("Anna  0:01\nHi.\n\nBen  0:04\nHo.\n")
    Path("whisper.tsv").write_text("start\tend\ttext\n1000\t2000\tHi.\n4000\t5000\tHo.\n")
    Path("whisper.txt").write_text("[SPEAKER_00]: Hi.\n[SPEAKER_01]: Ho.\n")
    Path("rows.txt").write_text("text\nAnna: Hi.\nBen: Ho.\n")
    for name, expected in {
        "otter.txt": [("Anna", 1, "Hi."), ("Ben", 4, "Ho.")],
        "whisper.tsv": [("", 1, "Hi."), ("", 4, "Ho.")],
        "whisper.txt": [("SPEAKER_00", None, "Hi."), ("SPEAKER_01", None, "Ho.")],
        "rows.txt": [("", None, "Anna: Hi."), ("", None, "Ben: Ho.")],
    }.items():
        assert [(turn.speaker, turn.start, turn.text) for turn in predictor.predict(name).turns] == expected


def test_times_of_day_cut_a_recording_only_where_its_start_is_known(predictor):
    Path("in").mkdir()
    soundfile.write("in/audio_only.wav", hum(4, "hap"), 16000)
    Path("in/closed_caption.txt").write_text("10:00:01 Hi.\n10:00:03 Ho.\n")
    with pytest.raises(FpkdError, match="it gives times of day"):
        predictor.predict("in/audio_only.wav", subtitles="in/closed_caption.txt")
    early = Path("in").rename("2026-03-04 09.50.00 Trip")
    assert "it gives times of day" in predictor.predict(early, modalities="audio").notices[1]
    turns = predictor.predict(early.rename("2026-03-04 10.00.00 Trip"), modalities="audio").turns
    assert [(turn.start, turn.end, turn.text) for turn in turns] == [(1, 3, "Hi."), (3, 4, "Ho.")]


def test_corrupt_files_count_as_missing_ones_do(predictor):
    soundfile.write("good.wav", hum(1, "hap"), 16000)
    Path("bad.wav").write_text("not media")
    rows = [{"text": "Hi.", "audio": name} for name in ["bad.wav"] + ["good.wav"] * 19]
    assert predictor.predict(rows).turns[0].masked["audio"] == "corrupt file"
    with pytest.raises(FpkdError, match=r"(?s)1 of 19 turns .*bad\.wav \(corrupt file\).*--allow-missing"):
        predictor.predict(rows[:-1], out="out.csv")
    assert not Path("out.csv").exists()
    assert len(predictor.predict(rows[:-1], allow_missing=True).turns) == 19


def test_subtitles_that_run_past_their_recording_are_refused(predictor):
    Path("in").mkdir()
    for name in ("a", "b"):
        soundfile.write(f"in/{name}.wav", hum(1, "hap"), 16000)
    Path("in/a.srt").write_text("00:00:00,000 --> 00:00:01,000\nHi.\n\n00:00:50,000 --> 00:00:51,000\nHo.\n")
    with pytest.raises(FpkdError, match=r"1 of its 2 turns .*past the end"):
        predictor.predict("in/a.wav")
    assert list(predictor.predict("in", modalities="audio").failed) == ["a.wav"]
    assert len(predictor.predict("in", modalities="audio", allow_missing=True).turns) == 3


def test_out_replaces_predictions_and_nothing_else(predictor):
    for name in ("out.csv", "out.jsonl"):
        predictor.predict(["Hi."], out=name)
        predictor.predict(["Ho."], out=name)
        assert "Ho." in Path(name).read_text()
    Path("mine.csv").write_text("text\nHi.\n")
    for source, out in ((["Hi."], "mine.csv"), ("out.csv", "out.csv")):
        with pytest.raises(FpkdError, match="Choose another --out"):
            predictor.predict(source, out=out)
    assert Path("mine.csv").read_text() == "text\nHi.\n"


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("gone.mp4", {}, "no file or folder 'gone.mp4'"),
        ([{"text": "Hi.", "audio": "gone.wav"}], {}, "suggests a wrong folder"),
        ({"text": "Hi."}, {}, "Give a list of turns"),
        ("bad.mp4", {}, "Can't use bad.mp4: corrupt file"),
        ("bad.mp4", {"out": "out.xlsx"}, "Unknown ending"),
        (["Hi."], {"out": "out.vtt"}, "WebVTT is for the turns of one recording"),
        (["Hi."], {"subtitles": "bad.mp4"}, "for one recording"),
        (".", {}, "None of the recordings"),
    ],
)
def test_predict_fails(predictor, source, options, message):
    Path("bad.mp4").write_text("not media")
    with pytest.raises(FpkdError, match=message):
        predictor.predict(source, **options)


def test_a_run_whose_features_cannot_be_reproduced_is_refused(trained, tiny_model):
    record = shutil.copytree(trained[0], Path("run")) / "run.json"
    facts = json.loads(record.read_text())
    facts["features"]["text"]["settings"]["model"] = "/elsewhere/roberta"
    record.write_text(json.dumps(facts))
    with pytest.raises(FpkdError, match="was in /elsewhere/roberta, which is not here"):
        fpkd.predict("run", ["Hi."])
    moved = write_encoders(Path("moved.toml"), text=shutil.copytree(tiny_model("roberta"), "moved"))
    assert fpkd.predict("run", ["Hi."], encoders=moved).turns == fpkd.predict(trained[0], ["Hi."]).turns
    save_model(Path("moved"), "roberta", seed=1)
    with pytest.raises(FpkdError, match="Can't reproduce the text features of run: the revision"):
        fpkd.predict("run", ["Hi."], encoders=moved)
    facts["features"]["text"]["fingerprint"]["preprocessing"] = 0
    record.write_text(json.dumps(facts))
    with pytest.raises(FpkdError, match="its preprocessing is version 0"):
        fpkd.predict("run", ["Hi."])
