"""A decoded frame as a player shows it: deinterlaced, in ordinary colours, with square pixels and upright."""

import functools
from fractions import Fraction

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter
from numpy.typing import NDArray

from fpkd.pipeline.inputs import Picture

MAX_PIXELS = 1920  # on the longer side; larger frames are scaled down as they are converted

WHITE_NITS = 203  # of a white card in HDR video (ITU-R BT.2408)
HLG_PEAK_NITS, HLG_GAMMA = 1000, 1.2  # of the reference display (BT.2100)
BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
KNEE = 0.5  # of white; all brighter light is squeezed into the range above this
DISPLAY_GAMMA = 2.4  # of an ordinary display (BT.1886)

# For linear light. Other primaries are taken for BT.2020's, which the HDR standards prescribe.
FROM_BT2020 = [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
TO_BT709: dict[int, list[list[float]]] = {
    ColorPrimaries.BT709: [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
    ColorPrimaries.SMPTE432: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]],  # Display P3
}


def picture_of(frame: av.VideoFrame, aspect: float, reformatter: VideoReformatter) -> Picture:
    """`aspect` is a pixel's width over its height."""
    scale = min(1, MAX_PIXELS / max(frame.width * aspect, frame.height))
    width, height = (max(1, round(side * scale)) for side in (frame.width * aspect, frame.height))
    whole = _deinterlaced(frame) if frame.interlaced_frame else frame
    is_hdr = frame.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
    values = reformatter.reformat(whole, width, height, "rgb48le" if is_hdr else "rgb24", threads=1).to_ndarray()
    if is_hdr:
        values = _tone_mapped(values.astype(np.uint16, copy=False), frame.color_trc, frame.color_primaries)
    return np.rot90(values.astype(np.uint8, copy=False), round(frame.rotation / 90))


def _deinterlaced(frame: av.VideoFrame) -> av.VideoFrame:
    """The neighbouring frames may not have been decoded. Without them, yadif mends only the lines that form a comb."""
    graph = Graph()
    graph.threads = 1
    source = graph.add_buffer(frame, time_base=Fraction(1))
    graph.link_nodes(source, graph.add("yadif"), graph.add("buffersink")).configure()
    graph.vpush(frame)
    graph.vpush(None)
    return graph.vpull()


def _tone_mapped(signal: NDArray[np.uint16], transfer: int, primaries: int) -> Picture:
    """FFmpeg's scaler takes seconds to set this up for each file, and then either clips highlights or dims faces."""
    light = _light_levels(transfer).take(signal.reshape(-1, 3).T)  # [3, pixels]
    if transfer == ColorTrc.ARIB_STD_B67:  # HLG holds the scene's light, which a display shows with more contrast
        light *= HLG_PEAK_NITS / WHITE_NITS * (BT2020_LUMINANCE @ light) ** (HLG_GAMMA - 1)
    light = np.maximum(np.array(TO_BT709.get(primaries, FROM_BT2020), np.float32) @ light, 0)
    # One factor for all three colours keeps the hue. It is 1 up to the knee, and never lets the brightest reach 1.
    peak = np.maximum(light.max(0), KNEE)
    light *= (1 - (1 - KNEE) ** 2 / (peak + 1 - 2 * KNEE)) / peak
    return np.asarray(255 * light ** (1 / DISPLAY_GAMMA) + 0.5, np.uint8).T.reshape(signal.shape)


@functools.cache
def _light_levels(transfer: int) -> NDArray[np.float32]:
    """For each 16-bit value, by BT.2100. PQ's are in multiples of white, and HLG's in shares of the scene's peak."""
    signal = np.linspace(0, 1, 2**16)
    if transfer == ColorTrc.ARIB_STD_B67:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    else:
        root = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
        light = nits / WHITE_NITS
    return light.astype(np.float32)
