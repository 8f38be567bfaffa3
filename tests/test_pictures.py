"""HDR and interlaced video look as a player shows them."""

from fractions import Fraction

import av
import numpy as np
import pytest
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc
from support.media import ANNA, BEN, scene

from fpkd.core.turns import Clip
from fpkd.pipeline.media.frames import read_frames

HLG, PQ = ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084
BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
BT709_TO_P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])


def write(path, frame, codec="libx264", options=None, rotation=0):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options or {"crf": "4"}, width=frame.width, height=frame.height)
        stream.codec_context.pix_fmt = frame.format.name
        for tag in ("colorspace", "color_range", "color_trc", "color_primaries"):
            setattr(stream.codec_context, tag, getattr(frame, tag))
        if rotation:
            stream.set_display_rotation(rotation)
        for tick in range(3):
            frame.pts, frame.time_base = tick, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def shown(path):
    with path.open("rb") as file:
        ((_, (picture,)),) = read_frames(file, {"": Clip(str(path))}, 1)
    return picture.astype(int)


def hdr_frame(colours, transfer, primaries=ColorPrimaries.BT2020):
    """Stripes of ordinary colours, in which 255 is a white card at 203 nits, encoded by BT.2100."""
    matrix = {ColorPrimaries.BT709: np.eye(3), ColorPrimaries.SMPTE432: BT709_TO_P3}.get(primaries, BT709_TO_BT2020)
    nits = 203 * (np.array(colours) / 255) ** 2.4 @ matrix.T
    if transfer == PQ:
        level = (nits / 10_000) ** (2610 / 16384)
        signal = ((3424 + 2413 * 32 * level) / (4096 + 2392 * 32 * level)) ** (2523 / 32)
    else:
        light = nits / 1000 * (nits / 1000 @ [[0.2627], [0.678], [0.0593]]) ** (1 / 1.2 - 1)
        logarithm = 0.17883277 * np.log(np.maximum(12 * light - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(light <= 1 / 12, np.sqrt(3 * light), logarithm)
    stripes = np.tile(np.round(65535 * signal).astype(np.uint16).repeat(32, 0), (32, 1, 1))
    frame = av.VideoFrame.from_ndarray(stripes, "rgb48le")
    frame = frame.reformat(format="yuv420p10le", dst_colorspace="bt2020", dst_color_range=ColorRange.MPEG)
    frame.color_trc, frame.color_primaries = transfer, primaries
    return frame


COLOURS = [(30, 25, 25), (128, 128, 128), BEN.skin, (180, 70, 70), (60, 90, 180)]


@pytest.mark.parametrize("transfer", [HLG, PQ])
@pytest.mark.parametrize("primaries", [ColorPrimaries.BT2020, ColorPrimaries.SMPTE432, ColorPrimaries.BT709])
def test_hdr_gives_the_colours_of_ordinary_video(tmp_path, transfer, primaries):
    picture = shown(write(tmp_path / "a.mp4", hdr_frame(COLOURS, transfer, primaries)))
    np.testing.assert_allclose(picture[16, 16::32], COLOURS, atol=4)


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_hdr_highlights_keep_their_order_and_hue(tmp_path, transfer):
    colours = [*((level,) * 3 for level in (220, 255, 330, 490)), 1.5 * np.array(ANNA.skin)]
    *greys, skin = shown(write(tmp_path / "a.mkv", hdr_frame(colours, transfer)))[16, 16::32]
    assert 205 < greys[0][1] < greys[1][1] < greys[2][1] < greys[3][1] <= 255
    np.testing.assert_allclose(skin / skin[0], np.array(ANNA.skin) / ANNA.skin[0], atol=0.02)


def test_a_phones_upright_hevc(tmp_path):
    options = {"x265-params": "lossless=1:log-level=none"}
    picture = shown(write(tmp_path / "a.mov", hdr_frame(COLOURS, HLG), "libx265", options, rotation=-90))
    np.testing.assert_allclose(picture[16::32, 16], COLOURS, atol=4)


def test_wide_colours_alone_are_not_hdr(tmp_path):
    frame = hdr_frame(COLOURS, HLG)
    frame.color_trc = ColorTrc.BT2020_10
    with av.open(str(path := write(tmp_path / "a.mp4", frame))) as container:
        np.testing.assert_array_equal(shown(path), list(container.decode(video=0))[1].to_ndarray(format="rgb24"))


def interlaced(path, top, bottom, codec="libx264", order="tff", colour_range=ColorRange.MPEG):
    woven = top.copy()
    woven[1::2] = bottom[1::2]
    frame = av.VideoFrame.from_ndarray(woven, "rgb24")
    frame = frame.reformat(format="yuv422p", dst_colorspace="itu709", dst_color_range=colour_range)
    graph = av.filter.Graph()
    source = graph.add_buffer(frame, time_base=Fraction(1, 25))
    graph.link_nodes(source, graph.add("setfield", order), graph.add("buffersink")).configure()
    graph.vpush(frame)
    options = {"crf": "4"} if codec == "libx264" else {"qmin": "1", "qmax": "1"}
    return write(path, graph.vpull(), codec, options | {"flags": "+ildct+ilme"})


@pytest.mark.parametrize("order", ["tff", "bff"])
@pytest.mark.parametrize(("name", "codec"), [("a.mts", "libx264"), ("a.mpg", "mpeg2video"), ("a.avi", "libx264")])
def test_an_interlaced_frame_shows_its_first_field(tmp_path, name, codec, order):
    before, after = (scene((ANNA, x, 90))[:, :416] for x in (200, 212))
    fields = (before, after) if order == "tff" else (after, before)
    picture = shown(path := interlaced(tmp_path / name, *fields, codec, order))
    with av.open(str(path)) as container:
        combed = next(container.decode(video=0)).to_ndarray(format="rgb24").astype(int)
    assert np.square(picture - before).mean() < np.square(combed - before).mean() / 8


@pytest.mark.parametrize("colour_range", [ColorRange.MPEG, ColorRange.JPEG])
def test_a_still_interlaced_picture_keeps_its_detail_and_colours(tmp_path, colour_range):
    still = scene((ANNA, 200, 90))[:, :416]
    picture = shown(path := interlaced(tmp_path / "a.mp4", still, still, colour_range=colour_range))
    with av.open(str(path)) as container:
        frame = list(container.decode(video=0))[1]
    assert frame.interlaced_frame
    assert (picture != frame.to_ndarray(format="rgb24")).any(2).mean() < 0.01
