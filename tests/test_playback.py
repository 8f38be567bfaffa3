"""Sound is heard as a player would play it, whatever its tracks, channels, joins and header."""

import io
import os
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from support.media import hum, number_of, numbered, write_media

from fpkd.core.features import Cause
from fpkd.core.turns import Clip
from fpkd.pipeline.media.container import duration, sure_duration
from fpkd.pipeline.media.frames import read_frames
from fpkd.pipeline.media.sound import read_sounds
from fpkd.pipeline.media.survey import survey

RATE = 16000
SAD, ANGRY, NOTHING = hum(2, "sad"), hum(2, "ang"), np.zeros(2 * RATE, np.float32)
HISS = np.random.default_rng(0).normal(0, 0.003, 2 * RATE).astype(np.float32)


def read(path, *span):
    with open(path, "rb") as file:
        return dict(read_sounds(file, {"": Clip(str(path), *span)}))[""]


def surveyed(path):
    with open(path, "rb") as file:
        return survey(file)


def assert_as_loud(sound, expected):
    assert sound.std() == pytest.approx(expected.std(), rel=0.15)


def write_tracks(path, sounds, default):
    with av.open(path, "w") as container:
        streams = [container.add_stream("aac", RATE, layout="mono") for _ in sounds]
        for number, stream in enumerate(streams):
            stream.disposition = av.stream.Disposition.default if number == default else 0
        for stream, sound in zip(streams, sounds, strict=True):
            frame = av.AudioFrame.from_ndarray(sound[None], "fltp", "mono")
            frame.sample_rate, frame.time_base, frame.pts = RATE, Fraction(1, RATE), 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.mov"])
@pytest.mark.parametrize(
    ("sounds", "default"),
    [([SAD, ANGRY], 1), ([ANGRY, SAD], 0), ([NOTHING, ANGRY], 0), ([HISS, NOTHING, ANGRY], 0), ([ANGRY, NOTHING], 1)],
)
def test_the_default_track_is_heard_unless_only_another_has_sound(name, sounds, default):
    assert_as_loud(read(write_tracks(name, sounds, default)), ANGRY)


@pytest.mark.parametrize("gains", [[1, -1], [-1, 0.7], [1, -1, 0, 0, 0, 0], [1, -1, 1, -1]])
@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_channels_in_opposite_phase_do_not_cancel(name, gains):
    soundfile.write(name, np.outer(ANGRY, gains), RATE)
    np.testing.assert_allclose(abs(read(name)), abs(ANGRY) * np.abs(gains[:2]).mean(), atol=1e-4)
    assert surveyed(name).levels[0].mean() > 0.7 * ANGRY.var()


@pytest.mark.parametrize(("count", "channel"), [(4, 2), (4, 3), (5, 4), (6, 3), (6, 5), (8, 7)])
@pytest.mark.parametrize("form", ["WAVEX", "FLAC"])
def test_speech_is_heard_in_any_microphone(form, count, channel):
    channels = np.random.default_rng(0).normal(0, 0.0003, (4 * RATE, count))
    channels[:, 0] += np.r_[ANGRY, NOTHING]
    channels[:, channel] += np.r_[NOTHING, ANGRY]
    soundfile.write("a", channels, RATE, format=form)
    for half in [*np.split(read("a"), 2), read("a", 2, 4)]:
        assert np.corrcoef(half, ANGRY)[0, 1] > 0.99
        assert half.std() > 0.15 * ANGRY.std()


def test_a_films_surround_and_rumble_stay_out_of_the_mix():
    rumble = 0.9 * np.sin(2 * np.pi * 50 * np.arange(2 * RATE) / RATE) * np.hanning(2 * RATE) ** 4
    soundfile.write("a.flac", np.stack([SAD, SAD, ANGRY, rumble, SAD, -SAD], 1), RATE)
    np.testing.assert_allclose(read("a.flac"), ANGRY + SAD, atol=1e-4)


def joined(name, *parts):
    Path(name).write_bytes(b"".join(part.read_bytes() for part in parts))
    return name


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {}),
        ({}, {"muxer": {"mpegts_start_pid": "300"}}),
        ({}, {"muxer": {"mpegts_pmt_start_pid": "400", "mpegts_service_id": "7", "mpegts_start_pid": "300"}}),
        ({}, {"sound_codec": "mp2"}),
        ({"sound_codec": "mp2"}, {"sound_start": 2}),
        ({"sound_start": 100}, {}),
        ({}, {"sound_start": 50_000}),
    ],
)
@pytest.mark.parametrize("ending", ["ts", "m2ts"])
def test_every_part_of_a_joined_broadcast_is_heard(ending, first, second):
    if ending == "m2ts":  # whose muxer marks only Blu-ray's codecs
        first, second = ({"sound_codec": "ac3", "sample_rate": 32000} | part for part in (first, second))
    sad, angry = (
        write_media(Path(f"{n}.{ending}"), (), sound.repeat(part.get("sample_rate", RATE) // RATE)[None], **part)
        for n, (sound, part) in enumerate([(SAD, first), (ANGRY, second)])
    )
    path = joined(f"a.{ending}", sad, angry, sad)
    assert len(read(path)) / RATE == pytest.approx(6.2, abs=0.3)
    assert duration(path) == pytest.approx(6.2, abs=0.3)
    for start, expected in [(0.2, SAD), (2.3, ANGRY), (4.5, SAD)]:
        assert_as_loud(read(path, start, start + 1.5), expected)


@pytest.mark.parametrize("start", [0, 100])
def test_a_joined_broadcasts_picture_keeps_in_step(start):
    first = write_media(
        Path("1.ts"), [numbered(1)] * 100, SAD[None], ticks=range(25 * start, 25 * start + 100), sound_start=start
    )
    path = joined("a.ts", first, write_media(Path("2.ts"), [numbered(2)] * 50, ANGRY[None]))
    assert read(path, 2.5, 3.5).cause == Cause.SILENT
    assert_as_loud(read(path, 4.2, 6), ANGRY)
    with open(path, "rb") as file:
        assert list(map(number_of, dict(read_frames(file, {"": Clip(path)}, 6))[""])) == [1, 1, 1, 1, 2, 2]


def test_joined_wav_files_are_heard_whole():
    soundfile.write("1.wav", SAD, RATE, "FLOAT")
    soundfile.write("2.wav", np.stack([ANGRY, ANGRY], 1), RATE, "FLOAT")
    np.testing.assert_array_equal(read(joined("a.wav", Path("1.wav"), Path("2.wav"))), np.r_[SAD, ANGRY])


def encoded(sound, form):
    soundfile.write(buffer := io.BytesIO(), sound, RATE, "PCM_16", format=form)
    return buffer.getvalue()


@pytest.mark.parametrize("form", ["WAV", "WAVEX", "RF64", "AIFF", "AU"])
@pytest.mark.parametrize("counted", [0, RATE])
def test_sound_past_a_stale_length_is_heard(form, counted):
    stale = encoded(ANGRY[:counted], form)
    Path("a").write_bytes(stale + encoded(ANGRY, form)[len(stale) :])
    np.testing.assert_allclose(read("a"), ANGRY, atol=1e-4)
    assert sure_duration("a") == pytest.approx(2)


@pytest.mark.parametrize("tail", [b"LIST\x88\x13\0\0" + b"a" * 5000, b"ID3\3" + b"a" * 5000, bytes(4096)], ids=len)
def test_tags_and_padding_are_not_taken_for_sound(tail):
    Path("a.wav").write_bytes(encoded(ANGRY, "WAV") + tail)
    assert len(read("a.wav")) == len(ANGRY)


@pytest.mark.parametrize("size", [0x7FFFFFFF, 0x7FFFF000, 0x80000000, 0xFFFFFFFF])
def test_a_wav_file_that_was_written_to_a_pipe_is_not_cut_short(size):
    content = encoded(ANGRY, "WAV")
    Path("a.wav").write_bytes(content[:40] + size.to_bytes(4, "little") + content[44:])
    assert len(read("a.wav")) == len(ANGRY)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((f"a.{ending}", {"sound_codec": "pcm_s16le"}) for ending in ("wav", "w64", "avi")),
        *((f"a.{ending}", {"sound_codec": "pcm_s16be"}) for ending in ("aiff", "au")),
        ("a.mkv", {}),
        ("a.flac", {"sound_codec": "flac"}),
        ("a.mp3", {"sound_codec": "libmp3lame"}),
        ("a.webm", {"sound_codec": "libopus"}),
        ("a.m4a", {"muxer": {"movflags": "faststart"}}),
    ],
)
def test_a_file_that_is_cut_short_says_so(name, options):
    path = write_media(Path(name), (), hum(10)[None], **options)
    assert surveyed(path).damage is None
    os.truncate(path, path.stat().st_size * 85 // 100)
    assert len(read(path, 1, 2)) == RATE
    assert (read(path).cause, read(path).detail[:15]) == (Cause.CORRUPT, "it is cut short")
    assert surveyed(path).damage.detail.startswith("it is cut short")


@pytest.mark.parametrize("sound", [None, ANGRY[None]], ids=["silent", "with a little sound"])
def test_a_film_with_no_duration_in_its_header_has_its_length(sound):
    options = {"codec": "libvpx", "sound_codec": "libopus", "muxer": {"live": "1"}}
    path = write_media(Path("a.webm"), [numbered(1)] * 20, sound, rate=1, **options)
    assert (surveyed(path).seconds, duration(str(path))) == pytest.approx((20, 20), abs=0.1)


def test_a_track_of_chimes_gives_way_to_one_with_a_voice():
    time = np.arange(len(ANGRY)) / 16000
    chimes = (0.5 * np.sin(2 * np.pi * 880 * time) * np.exp(-12 * (time % 0.5))).astype(np.float32)
    assert_as_loud(read(write_tracks("a.mkv", [chimes, ANGRY], 0)), ANGRY)
