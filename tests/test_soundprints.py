"""The same sound is a copy in any format, and another take is not."""

import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support.calls import contents
from support.media import write_media
from support.models import write_encoders
from support.runs import write_manifest

import fpkd
from fpkd.cache.folder import Cache
from fpkd.cache.index import Index
from fpkd.core.copies import Content, Seen, contents_of
from fpkd.core.turns import Clip, Turn
from fpkd.heads.data.splits import divide
from fpkd.pipeline.media.sound import read_sounds
from fpkd.pipeline.media.soundprint import soundprint

RATE = 16000
TIME = np.arange(RATE) / RATE


def take(seed):
    """One tune and rhythm every time, with a pitch that wanders a little."""
    wander = np.interp(TIME, np.linspace(0, 1, 30), np.random.default_rng(seed).normal(0, 0.02, 30))
    phase = 2 * np.pi * np.cumsum(160 * (1 + 0.2 * np.sin(7 * TIME) + wander)) / RATE
    tone = sum(0.8**n * np.sin(n * phase) for n in range(1, 16))
    return (0.1 * np.sin(3 * np.pi * TIME) ** 2 * tone).astype(np.float32)


def content(sound, source):
    return Content("", str(source), soundprint=soundprint(sound))


def index():
    return Index.read(Cache("fpkd-cache").index_path("own", "x"))


@pytest.fixture
def extract(tiny_model):
    encoders = write_encoders(Path("x.toml"), audio=tiny_model("whisper"))
    return lambda rows, name="own": fpkd.extract(
        write_manifest(Path(f"{name}.csv"), rows), name=name, encoders=encoders
    )


@pytest.mark.parametrize(("name", "codec"), [("a.mp3", "libmp3lame"), ("a.aac", "aac"), ("a.opus", "libopus")])
def test_a_softer_and_later_copy_is_found_among_other_takes(name, codec):
    write_media(Path(name), channels=np.r_[np.zeros(777), take(3) / 5][None], sound_codec=codec)
    with open(name, "rb") as file:
        ((_, sound),) = read_sounds(file, {"": Clip(name)})
    seen = Seen(content(take(seed), seed) for seed in range(20))
    assert [copy.source for copy in seen.copies_of(content(sound, name))] == ["3"]


def test_a_shared_buzz_makes_no_copies():
    buzz = sum(np.sin(2 * np.pi * 50 * n * TIME + n * n) for n in range(1, 60)) / 500
    takes = [content(take(seed) + buzz, seed) for seed in range(20)]
    assert all(set(Seen(takes).copies_of(own)) == {own} for own in takes)


def test_no_two_takes_of_an_actor_are_copies(real_data):
    takes = [content(soundfile.read(path)[0], path) for path in (real_data / "ravdess" / "clips").glob("*-01.flac")]
    seen = Seen(takes)
    assert len(takes) > 1
    assert all(set(seen.copies_of(own)) == {own} for own in takes)


def test_neighbours_that_share_their_loudest_word_are_no_copies():
    letters = soundprint(take(0))
    seen = Seen([Content("", "a", 0, 4, letters)])
    assert Content("", "a", 3.5, 8, letters) not in seen
    assert Content("", "a", 20, 24, letters) in seen


def test_our_splits_keep_them_together():
    turns = [
        Turn(f"{n}", f"{n}", f"s{n}", audio=Clip(f"/{n}"), label="ab"[n % 2], soundprint=soundprint(take(n // 2)))
        for n in range(40)
    ]
    for fold in divide(turns, 5, None, None, contents_of(turns, [""] * len(turns))).folds:
        assert all(set(side) == {n ^ 1 for n in side} for side in fold)


def test_fit_and_evaluate_leave_them_out(extract):
    for n in range(16):
        soundfile.write(f"{n}.wav", take(n), RATE)
    soundfile.write("again.mp3", take(0) / 2, RATE)
    rows = [{"audio": f"{n}.wav", "label": "ab"[n % 2], "split": "train" if n < 12 else "test"} for n in range(16)]
    rows.append({"audio": "again.mp3", "label": "a", "split": "test"})
    extract(rows)
    extract(rows[-2:], "other")
    for row in rows:
        os.remove(row["audio"])
    fitted = fpkd.fit(dataset="own", seeds=1, epochs=2, head="linear", quiet=True)
    assert (fitted.test.turns, fitted.copies) == (4, {"test": 1})
    assert (result := fpkd.evaluate(fitted.run, "other")).copies == result.test.turns == 1


def test_they_are_remembered_made_again_and_forgotten(extract, monkeypatch):
    soundfile.write("call.wav", np.r_[take(0), take(1)], RATE)
    rows = [{"speaker": name, "audio": "call.wav", "start": n, "end": n + 1} for n, name in enumerate(["Anna", "Ben"])]
    extract(rows)
    annas, bens = (turn.soundprint for turn in index().turns)
    assert annas != bens
    for path in (Cache("fpkd-cache").index_path("own", "x"), Path("fpkd-cache/file-memo.json")):
        path.unlink()
    extract(rows)
    assert [turn.soundprint for turn in index().turns] == [annas, bens]

    with monkeypatch.context() as patch:
        patch.setattr("sys.executable", "none")  # no decoder could start
        extract([row | {"speaker": "Cleo"} for row in rows], "other")
    fpkd.cache_forget(speaker="Anna", delete=True)
    everything = b"".join(contents().values())
    assert (annas.encode() in everything, bens.encode() in everything) == (False, True)
