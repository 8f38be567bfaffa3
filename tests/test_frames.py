from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.media import hum, number_of, numbered, write_media

from fpkd.cache.features import Cause
from fpkd.cache.turn import Clip
from fpkd.pipeline.media.frames import choose_frames, read_frames

FRAMES = [numbered(number) for number in range(200)]
OPEN_GOP = {"x264-params": "open-gop=1:keyint=12:bframes=3:b-adapt=0:scenecut=0"}
VIDEOS = {
    "h264.mp4": {"options": {"g": "30", "bf": "3"}},
    "open-gop.mp4": {"options": OPEN_GOP},
    "open-gop.mkv": {"options": OPEN_GOP},
    "late-start.mkv": {"ticks": range(250, 450)},
    "h264.flv": {},
    "h264.ts": {"options": {"g": "30"}},
    "h264.avi": {"options": {"g": "30", "bf": "3"}},
    "plain.avi": {"codec": "mpeg4", "options": {"g": "25"}},
    "b-frames.avi": {"codec": "mpeg4", "options": {"g": "25", "bf": "2"}},
    "vp8.webm": {"codec": "libvpx"},
}


def read(path, *spans, count=4):
    with path.open("rb") as file:
        results = dict(read_frames(file, {n: Clip(str(path), *span) for n, span in enumerate(spans or [()])}, count))
    return [results[number] for number in range(len(results))]


@pytest.mark.parametrize("name", VIDEOS)
def test_the_right_frames_are_chosen_with_the_pixels_of_a_full_decode(tmp_path, name):
    path = write_media(tmp_path / name, FRAMES, **VIDEOS[name])
    with av.open(str(path)) as container:
        full = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    spans = {
        (): [25, 75, 125, 175],
        (6, 20): [156, 168, 181, 193],
        (0.4, 0.56): [10, 11, 12, 13],
        (1.84, 2.0): [46, 47, 48, 49],
        (0.42, 4.42): [23, 48, 73, 98],
        (3.01, 3.01): [75] * 4,
    }
    for together, (span, expected) in zip(read(path, *spans), spans.items(), strict=True):
        for pictures in (together, *read(path, span)):
            assert [number_of(picture) for picture in pictures] == expected
            np.testing.assert_array_equal(pictures, [full[number] for number in expected])


def test_a_variable_frame_rate_goes_by_time(tmp_path):
    path = write_media(tmp_path / "a.mkv", FRAMES[:28], ticks=[*range(25), 25, 75, 99])
    assert [number_of(picture) for picture in read(path, (0, 4))[0]] == [12, 25, 25, 26]


def test_one_frame(tmp_path):
    assert [number_of(picture) for picture in read(write_media(tmp_path / "a.mp4", FRAMES[9:10]))[0]] == [9] * 4


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_a_phones_rotation_is_undone(tmp_path, degrees):
    stored = np.ascontiguousarray(np.rot90(FRAMES[77], -degrees // 90))
    ((picture,),) = read(write_media(tmp_path / "a.mov", [stored] * 3, rotation=degrees), count=1)
    assert picture.shape == (96, 128, 3)
    assert number_of(picture) == 77


def test_pixels_become_square_and_colours_stay_rgb(tmp_path):
    red = np.full((96, 64, 3), (220, 20, 20), np.uint8)
    ((picture,),) = read(write_media(tmp_path / "a.mp4", [red] * 3, aspect=Fraction(2)), count=1)
    assert picture.shape == (96, 128, 3)
    np.testing.assert_allclose(picture[40, 40], (220, 20, 20), atol=6)


def test_each_fault_has_its_cause(tmp_path):
    assert read(write_media(tmp_path / "a.mp4", FRAMES[:25]), (2, 3))[0].cause == Cause.OUT_OF_RANGE
    assert read(write_media(tmp_path / "a.m4a", (), hum()[None]))[0].cause == Cause.NO_STREAM
    half = write_media(tmp_path / "half.mp4", FRAMES, options={"g": "10"}, muxer={"movflags": "faststart"})
    half.write_bytes(half.read_bytes()[: half.stat().st_size // 2])
    whole, beginning = read(half, (), (0, 1))
    assert (whole.cause, number_of(beginning[0])) == (Cause.CORRUPT, 3)


@given(st.lists(st.integers(1, 200), min_size=1, max_size=60), st.integers(0, 3000), st.integers(0, 3000))
def test_a_chosen_frame_is_the_one_on_screen(gaps, start, length):
    milliseconds = np.cumsum([0, *gaps])
    chosen = choose_frames(milliseconds / 1000, start / 1000, (start + length) / 1000, 8)
    moments = [start + Fraction(2 * part + 1, 16) * length for part in range(8)]
    assert chosen == [sum(int(time) <= moment for time in milliseconds) - 1 for moment in moments]
