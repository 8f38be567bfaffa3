import re
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.media import hum, number_of, numbered, write_media

from fpkd.core.features import Cause
from fpkd.core.turns import Clip
from fpkd.pipeline.faces.speaker import face_strip
from fpkd.pipeline.media import frames
from fpkd.pipeline.media.container import sure_duration
from fpkd.pipeline.media.frames import choose_frames, read_frames
from fpkd.pipeline.workers.decoder import decode
from fpkd.pipeline.workers.decoding import Job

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
    "open-gop.avi": {"options": OPEN_GOP},
    "mpeg2.avi": {"codec": "mpeg2video", "options": {"g": "12", "bf": "2"}},
    "vp8.webm": {"codec": "libvpx"},
    "ten-bit.mov": {"pixels": "yuv420p10le"},
    "late-start.mp4": {"ticks": range(250, 450)},
    "late-start.flv": {"ticks": range(250, 450)},
    "sound-first.mp4": {"channels": hum(8)[None], "sound_first": True},
    "data-first.ts": {"data_first": True},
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


def pack_b_frames(source, path):
    """As DivX does: a B-frame shares the packet of the frame after it, and a frame that is not coded fills the gap."""
    with av.open(str(source)) as plain, av.open(str(path), "w") as packed:
        stream = packed.add_stream_from_template(plain.streams.video[0])
        groups = []
        for packet in filter(lambda packet: packet.size, plain.demux()):
            data = re.sub(rb"Lavc[\d.]+", b"DivX503b1393p", bytes(packet))
            if data.startswith(b"\0\0\1\xb6") and data[4] >> 6 == 2:
                groups[-1][1].append(data)
            else:
                groups.append((packet.is_keyframe, [data]))
        number = 0
        for is_key, (first, *rest) in groups:
            for place, data in enumerate([first + rest[0], *rest[1:], b"\0\0\1\xb6\x50\x9f"] if rest else [first]):
                packet = av.Packet(data)
                packet.stream, packet.is_keyframe, packet.time_base = stream, is_key and not place, Fraction(1, 25)
                packet.pts = packet.dts = number
                packed.mux(packet)
                number += 1
    return path


@pytest.fixture(scope="module", params=["h264.avi", "open-gop.avi", "b-frames.avi", "packed"])
def avi(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("avi")
    path = write_media(folder / "a.avi", FRAMES, **VIDEOS.get(request.param, VIDEOS["b-frames.avi"]))
    if request.param == "packed":
        path = pack_b_frames(path, folder / "packed.avi")
    with av.open(str(path)) as container:
        return path, [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


@given(st.lists(st.integers(0, 199), min_size=1, max_size=4))
def test_skipping_in_an_avi_gives_the_frames_of_a_full_decode(avi, numbers):
    path, full = avi
    for number, (picture,) in zip(
        numbers, read(path, *((n / 25, (n + 1) / 25) for n in numbers), count=1), strict=True
    ):
        assert number_of(picture) == number
        np.testing.assert_array_equal(picture, full[number])


def test_an_avi_is_decoded_only_near_the_wanted_frames(avi, monkeypatch):
    decoded, packets = frames._decoded, []
    monkeypatch.setattr(frames, "_decoded", lambda stream, packet: packets.append(packet) or decoded(stream, packet))
    assert number_of(read(avi[0], (7, 7.04), count=1)[0][0]) == 175
    assert len(packets) < 50


def test_a_lost_frame_in_an_avi_moves_no_other(tmp_path):
    path = write_media(tmp_path / "a.avi", FRAMES, **VIDEOS["b-frames.avi"])
    with av.open(str(path)) as container:
        lost = [bytes(packet) for packet in container.demux()][32]
    path.write_bytes(path.read_bytes().replace(lost, bytes(len(lost))))
    assert [number_of(picture) for picture in read(path, (1.6, 8))[0]] == [60, 100, 140, 180]


@given(
    st.sampled_from(["mp4", "mkv", "avi", "flv"]), st.floats(0, 1), st.binary(min_size=1, max_size=40), st.booleans()
)
def test_a_damaged_file_gives_each_turn_a_result(tmp_path_factory, ending, share, noise, is_cut):
    path = tmp_path_factory.getbasetemp() / f"damaged.{ending}"
    content = write_media(path, FRAMES[:10], hum(0.4)[None]).read_bytes()
    place = int(share * len(content))
    path.write_bytes(content[:place] + noise + (b"" if is_cut else content[place + len(noise) :]))
    clips = {"whole": Clip(str(path)), "part": Clip(str(path), 0.1, 0.3)}
    for count in (None, 2):
        assert sorted(key for key, _ in decode(Job(str(path), clips, count))) == ["part", "whole"]


def test_a_broadcast_may_gain_a_stream(tmp_path):
    path = write_media(tmp_path / "a.ts", FRAMES)
    late = write_media(tmp_path / "b.ts", (), hum()[None], muxer={"mpegts_start_pid": "300"})
    path.write_bytes(path.read_bytes() + late.read_bytes())
    assert [number_of(picture) for picture in read(path)[0]] == [25, 75, 125, 175]
    assert sure_duration(str(path)) == pytest.approx(8, abs=0.2)


def test_a_file_too_large_to_keep_gives_the_same_frames(tmp_path, monkeypatch):
    path = write_media(tmp_path / "a.mp4", FRAMES, **VIDEOS["sound-first.mp4"])
    kept = read(path, (), (2, 3))
    monkeypatch.setattr(frames, "MAX_KEPT_BYTES", 0)
    np.testing.assert_array_equal(read(path, (), (2, 3)), kept)


def test_4k_is_scaled_down(tmp_path):
    large = FRAMES[77].repeat(23, 0).repeat(30, 1)[:2160]
    ((picture,),) = read(write_media(tmp_path / "a.mp4", [large], options={"preset": "ultrafast"}), count=1)
    assert picture.shape == (1080, 1920, 3)
    assert number_of(picture[::11, ::15]) == 77


def test_cover_art_is_not_a_video(tmp_path):
    art = write_media(tmp_path / "art.jpg", FRAMES[:1], codec="mjpeg", pixels="yuvj420p").read_bytes()
    song = write_media(tmp_path / "a.mp3", (), hum()[None], sound_codec="libmp3lame", muxer={"id3v2_version": "0"})
    content = b"\0image/jpeg\0\3\0" + art
    tag = b"APIC" + len(content).to_bytes(4) + b"\0\0" + content
    song.write_bytes(b"ID3\3\0\0" + bytes(len(tag) >> bits & 127 for bits in (21, 14, 7, 0)) + tag + song.read_bytes())
    with av.open(str(song)) as container:
        assert len(container.streams.video) == 1
    assert read(song)[0].cause == Cause.NO_STREAM


def test_a_region_is_cut_from_the_upright_picture(tmp_path):
    path = write_media(tmp_path / "a.mov", [np.ascontiguousarray(np.rot90(FRAMES[77]))], rotation=-90)
    (whole,), (part,) = read(path, (), (0, None, (0.5, 0, 1, 0.25)), count=1)
    np.testing.assert_array_equal(part, whole[:24, 64:])


@pytest.mark.parametrize("region", [(0.5, 0.5, 0.5, 0.5), (1, 1, 1, 1), (0, 0, 1, 0.001), (0.999, 0, 1, 1)])
def test_a_tiny_region_has_no_face(tmp_path, region):
    (pictures,) = read(write_media(tmp_path / "a.mp4", FRAMES[:4]), (0, None, region))
    assert face_strip(pictures).cause == Cause.NO_FACE


@given(st.lists(st.integers(1, 9), min_size=2, max_size=30), st.sampled_from(["mkv", "mp4", "flv"]), st.data())
def test_the_decoded_frame_is_the_one_on_screen(tmp_path_factory, gaps, ending, data):
    ticks = np.cumsum(gaps).tolist()
    path = tmp_path_factory.getbasetemp() / f"uneven.{ending}"
    write_media(path, FRAMES[: len(ticks)], ticks=ticks, options={"g": "8", "preset": "veryfast"})
    moment = data.draw(st.integers(ticks[0], ticks[-1] - 1))
    ((picture,),) = read(path, ((moment - ticks[0]) / 25, (moment - ticks[0] + 1) / 25), count=1)
    assert number_of(picture) == sum(tick <= moment for tick in ticks) - 1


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
