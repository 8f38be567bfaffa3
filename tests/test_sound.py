import os

import numpy as np
import pytest
import soundfile
from support.media import hum, numbered, write_media

from fpkd.cache.features import Cause
from fpkd.cache.turn import Clip
from fpkd.pipeline.decoder import decode
from fpkd.pipeline.decoding import Job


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
        ("a.ogg", "libopus", [1]),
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


def test_sound_that_starts_after_the_picture_stays_in_step(tmp_path):
    pictures = [numbered(n) for n in range(50)]
    path = write_media(tmp_path / "a.mkv", pictures, tone(16000)[None], sound_codec="pcm_s16le", sound_start=1)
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


def test_a_playlist_opens_nothing(tmp_path):
    soundfile.write(tmp_path / "other.wav", hum(), 16000)
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    assert read(tmp_path / "list.wav")[0].cause == Cause.CORRUPT
