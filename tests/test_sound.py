import os

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from support.media import hum, numbered, write_media

from fpkd.core.features import Cause
from fpkd.core.turns import Clip
from fpkd.pipeline.media.channels import ChannelBalance
from fpkd.pipeline.media.sound import read_sounds
from fpkd.pipeline.workers.decoder import decode
from fpkd.pipeline.workers.decoding import Job


def read(path, *spans):
    clips = {number: Clip(str(path), *span) for number, span in enumerate(spans or [()])}
    results = dict(decode(Job(str(path), clips, None)))
    return [results[number] for number in clips]


def tone(rate, seconds=1):
    return 0.4 * np.sin(2 * np.pi * 440 * np.arange(rate * seconds) / rate)


def assert_is_the_tone(sound):
    middle = sound[4000:12000]
    assert len(sound) == pytest.approx(16000, abs=1500)
    assert np.abs(np.fft.rfft(middle)).argmax() * 2 == 440
    assert middle.std() == pytest.approx(0.4 / np.sqrt(2), rel=0.05)


@pytest.mark.parametrize(
    ("name", "rate", "subtype", "channels"),
    [
        ("a.wav", 8000, "PCM_U8", [1]),
        ("a.wav", 22050, "PCM_16", [1, 1]),
        ("a.wav", 96000, "FLOAT", [1]),
        ("a.wav", 48000, "PCM_32", [1, 1, 1, 1]),
        ("a.wav", 48000, "PCM_24", [0, 0, 1, 0, 0, 0]),
        ("a.flac", 96000, "PCM_S8", [1]),
        ("a.flac", 44100, "PCM_24", [1, 1]),
        ("a.flac", 48000, "PCM_16", [0, 0, 1, 0, 0, 0]),
        ("a: b \u65e5.wav", 16000, "DOUBLE", [1]),
    ],
)
def test_lossless_sound_keeps_its_pitch_and_level(tmp_path, name, rate, subtype, channels):
    soundfile.write(tmp_path / name, np.outer(tone(rate), channels), rate, subtype)
    assert_is_the_tone(*read(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "codec", "channels"),
    [
        ("a.mp4", "aac", [0, 0, 1, 0, 0, 0]),
        ("a.mp3", "libmp3lame", [1, 1]),
        ("a.aac", "aac", [1]),
        ("a.ogg", "libopus", [1]),
        ("a.webm", "libopus", [0, 0, 1, 0, 0, 0]),
        ("a.wav", "pcm_s16le", [0, 0, 1, 0, 0, 0]),
    ],
)
def test_other_formats_do_too(tmp_path, name, codec, channels):
    path = write_media(tmp_path / name, (), np.outer(channels, tone(48000)), sample_rate=48000, sound_codec=codec)
    assert_is_the_tone(*read(path))


def test_cuts_are_exact_in_any_order_and_may_overlap(tmp_path):
    sound = hum(6)
    soundfile.write(tmp_path / "a.wav", sound, 16000, "FLOAT")
    spans = [(4, 5), (0.5, 4.5), (1, 1.25), (5.5, None), (5, 9)]
    for (start, end), cut in zip(spans, read(tmp_path / "a.wav", *spans), strict=True):
        np.testing.assert_array_equal(cut, sound[int(start * 16000) : end and int(end * 16000)])


@given(st.lists(st.tuples(st.integers(0, 31000), st.integers(400, 40000)), min_size=1, max_size=8))
def test_any_cut_is_a_slice_of_the_whole(tmp_path_factory, cuts):
    path = tmp_path_factory.getbasetemp() / "noise.flac"
    soundfile.write(path, np.random.default_rng(0).uniform(-0.5, 0.5, (88200, 2)), 44100)
    whole, *parts = read(path, (), *((first / 16000, (first + length) / 16000) for first, length in cuts))
    for (first, length), part in zip(cuts, parts, strict=True):
        np.testing.assert_array_equal(part, whole[first : first + length])


def test_five_minutes_come_whole(tmp_path):
    soundfile.write(tmp_path / "a.wav", tone(8000, 305), 8000)
    (sound,) = read(tmp_path / "a.wav")
    assert len(sound) == 305 * 16000
    assert_is_the_tone(sound[-16000:])


def test_each_channel_can_be_heard_alone(tmp_path):
    left, right = hum(seed=1), hum(emotion="ang")
    soundfile.write(tmp_path / "a.wav", np.stack([left, right], 1), 16000, "FLOAT")
    first, second, mix, third = read(tmp_path / "a.wav", *((0.5, 1, None, channel) for channel in (1, 2, None, 3)))
    np.testing.assert_array_equal([first, second], [left[8000:], right[8000:]])
    np.testing.assert_allclose(mix, (first + second) / 2, atol=1e-7)
    assert (third.cause, third.detail) == (Cause.NO_STREAM, "it has no channel 3")


@pytest.mark.parametrize(
    ("left", "right", "is_separate"),
    [
        pytest.param([1, 1, 0, 0], [0, 0, 1, 1], True, id="a call"),
        pytest.param([1, 0.1, 1, 0], [0.1, 1, 1, 0], True, id="with crosstalk, overlap and a pause"),
        pytest.param([1, 1, 1, 1], [1, 1, 1, 1], False, id="the same in both"),
        pytest.param([1, 1, 0.5, 0.5], [0.5, 0.5, 1, 1], False, id="two sides of a room"),
        pytest.param([1, 1, 1, 1], [0, 0, 0, 0], False, id="one dead channel"),
        pytest.param([1, 0, 1, 1, 1], [0, 1, 1, 1, 1], False, id="mostly together"),
        pytest.param([0.001, 0], [0, 0.001], False, id="only hiss"),
    ],
)
def test_a_speaker_in_each_channel_is_told_from_stereo(tmp_path, left, right, is_separate):
    """The lists are each second's level."""
    soundfile.write(tmp_path / "a.wav", np.stack([np.kron(side, tone(16000)) for side in (left, right)], 1), 16000)
    with (tmp_path / "a.wav").open("rb") as file:
        dict(read_sounds(file, {"": Clip("a.wav")}, balance := ChannelBalance()))
    assert balance.is_separate == is_separate


@pytest.mark.parametrize("name", ["a.mkv", "a.mov"])
def test_sound_that_starts_after_the_picture_stays_in_step(tmp_path, name):
    pictures = [numbered(n) for n in range(50)]
    path = write_media(tmp_path / name, pictures, tone(16000)[None], sound_codec="pcm_s16le", sound_start=1)
    first, second = read(path, (0, 0.9), (1, 2))
    assert first.cause == Cause.SILENT
    assert_is_the_tone(second)


def test_each_fault_has_its_cause(tmp_path):
    for name, samples in [("silent", np.full(8000, 0.01)), ("short", hum()[:399]), ("empty", []), ("good", hum())]:
        soundfile.write(tmp_path / f"{name}.wav", samples, 16000)
    soundfile.write(tmp_path / "nan.wav", np.full(800, np.nan), 16000, "FLOAT")
    (tmp_path / "text.wav").write_text("not sound")
    (tmp_path / "pointer.flac").write_text("oid sha256:4d7a2146\nsize 12345\n")
    soundfile.write(tmp_path / "half.flac", hum(4), 16000)
    os.truncate(tmp_path / "half.flac", (tmp_path / "half.flac").stat().st_size // 2)
    assert len(read(tmp_path / "half.flac", (0, 1))[0]) == 16000
    (tmp_path / "nothing.mp4").touch()
    write_media(tmp_path / "mute.mp4", [numbered(0)])
    for name, span, cause in [
        ("silent.wav", (), Cause.SILENT),
        ("short.wav", (), Cause.TOO_SHORT),
        ("empty.wav", (), Cause.TOO_SHORT),
        ("good.wav", (0.5, 0.5), Cause.TOO_SHORT),
        ("good.wav", (3, 4), Cause.OUT_OF_RANGE),
        ("nan.wav", (), Cause.CORRUPT),
        ("text.wav", (), Cause.CORRUPT),
        ("pointer.flac", (), Cause.CORRUPT),
        ("half.flac", (), Cause.CORRUPT),
        ("nothing.mp4", (), Cause.CORRUPT),
        ("mute.mp4", (), Cause.NO_STREAM),
        ("gone.wav", (), Cause.UNREADABLE),
    ]:
        assert read(tmp_path / name, span)[0].cause == cause, name
