"""Up to each limit all works, and past it the refusal takes little memory."""

import contextlib
import os
import tracemalloc
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from support.media import hum, number_of, numbered, write_media

from fpkd import FpkdError
from fpkd.core.features import Cause
from fpkd.core.turns import Clip
from fpkd.pipeline import limits
from fpkd.pipeline.corpora.manifest import read_manifest, turns_of_rows
from fpkd.pipeline.media.frames import read_frames
from fpkd.pipeline.media.sound import read_sounds


@contextlib.contextmanager
def within(megabytes):
    """Counts what Python and NumPy allocate."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 10**6
    finally:
        tracemalloc.stop()


def read(path, *spans, frames=None):
    clips = {number: Clip(str(path), *span) for number, span in enumerate(spans or [()])}
    with open(path, "rb") as file:
        results = dict(read_frames(file, clips, frames) if frames else read_sounds(file, clips))
    return [results[number] for number in clips]


def write_bursts(path, starts):
    """A second of sound at each of these times, and no packets between them."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("pcm_f32le", 16000, layout="mono")
        for start in starts:
            frame = av.AudioFrame.from_ndarray(hum()[None].astype(np.float32), "flt", "mono")
            frame.sample_rate, frame.time_base, frame.pts = 16000, Fraction(1, 16000), start * 16000
            container.mux(stream.encode(frame))
    return path


@pytest.mark.parametrize(
    ("header", "row", "count", "message"),
    [
        ("text", "a", limits.MAX_TABLE_LINES, "more than 2,000,000 lines"),
        (",".join(["text", *map(str, range(5000))]), "a", 10_000, "up to 50,000,000 cells"),
        ("text", "a" * (limits.MAX_TEXT_CHARACTERS + 1), 1, "line 2: the text is too long: the limit is 50,000"),
        ("audio,start,end", "a.wav,1000,4500", 1, "line 2: the turn is longer than 30 minutes"),
    ],
    ids=["lines", "cells", "text", "turn"],
)
def test_a_manifest_past_a_limit_is_refused(header, row, count, message):
    Path("manifest.csv").write_text(f"{header}\n" + f"{row}\n" * count)
    with within(20), pytest.raises(FpkdError, match=message):
        read_manifest(Path("manifest.csv"))


def test_a_huge_file_is_refused_unread():
    Path("manifest.csv").touch()
    os.truncate("manifest.csv", limits.MAX_TEXT_FILE_BYTES + 1)
    with within(1), pytest.raises(FpkdError, match="up to 256 MB"):
        read_manifest(Path("manifest.csv"))


def test_a_turn_at_the_limits_is_taken(tmp_path):
    row = {"text": "a" * limits.MAX_TEXT_CHARACTERS, "audio": "a.wav", "end": limits.MAX_TURN_SECONDS}
    (turn,) = turns_of_rows([row], tmp_path)
    assert (len(turn.text), turn.audio.end) == (50_000, 1800)


@pytest.mark.parametrize("name", ["stated.mkv", "unstated.nut"])
def test_a_long_recording_is_no_turn_but_can_be_cut(tmp_path, name):
    path = write_bursts(tmp_path / name, [0, 7200])
    with within(5):
        whole, last = read(path, (), (7200, None))
    assert whole.cause == Cause.TOO_LARGE
    np.testing.assert_allclose(last, hum(), atol=1e-6)


def test_a_short_clip_with_late_time_stamps_is_not_long(tmp_path):
    np.testing.assert_allclose(read(write_bursts(tmp_path / "a.mkv", [7200]))[0], hum(), atol=1e-6)


def test_a_long_video_is_no_turn_but_can_be_cut(tmp_path):
    path = write_media(tmp_path / "a.mkv", [numbered(1), numbered(2)], ticks=[0, 25 * 7200])
    whole, (last,) = read(path, (), (7200, None), frames=1)
    assert (whole.cause, number_of(last)) == (Cause.TOO_LARGE, 2)


@pytest.mark.parametrize("starts", [[0, 10**8], range(0, 10**5, 10**4)], ids=["one", "many"])
def test_huge_gaps_in_the_time_stamps_are_not_filled(tmp_path, starts):
    before, after = read(write_bursts(tmp_path / "a.mkv", starts), (0, 1), (starts[-1], None))
    assert len(before) == 16000
    assert (after.cause, after.detail) == (Cause.TOO_LARGE, "the sound has gaps of more than 12 hours")


@pytest.mark.parametrize("rate", [1, 10**9])
def test_an_absurd_sample_rate_is_refused(tmp_path, rate):
    soundfile.write(tmp_path / "a.wav", hum()[:1000], rate)
    assert read(tmp_path / "a.wav")[0].cause == Cause.TOO_LARGE


@pytest.mark.parametrize(("codec", "cause"), [("libx264", Cause.TOO_LARGE), ("png", Cause.CORRUPT)])
def test_frames_past_the_limit_are_not_decoded(tmp_path, codec, cause):
    """Of PNG frames, FFmpeg does not tell the size that it refused."""
    with av.open(str(tmp_path / "a.mov"), "w") as container:
        stream = container.add_stream(codec, 25, {"preset": "ultrafast"}, width=8192, height=4624, pix_fmt="gray")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((4624, 8192), np.uint8), "gray")))
        container.mux(stream.encode(None))
    assert read(tmp_path / "a.mov", frames=1)[0].cause == cause


def test_an_hour_with_1500_turns_needs_the_memory_of_a_few(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.tile((hum() * 20000).astype(np.int16)[::2], 3600), 8000)
    write_media(
        tmp_path / "a.mp4", [numbered(n) for n in range(200)] * 9, rate=Fraction(1, 2), options={"preset": "ultrafast"}
    )
    clips = {n: Clip("", 2.4 * n, 2.4 * n + 2) for n in range(1500)}
    with within(10), open("a.wav", "rb") as sound, open("a.mp4", "rb") as video:
        assert [len(cut) for _, cut in read_sounds(sound, clips)] == [32000] * 1500
        shown = [number_of(picture) for _, (picture,) in read_frames(video, clips, 1)]
    assert shown == [(24 * n + 10) // 20 % 200 for n in range(1500)]


def test_the_docs_state_the_limits():
    page = (Path(__file__).parents[1] / "docs/limits.md").read_text()
    for figure in (
        f"{limits.MAX_TEXT_FILE_BYTES // 10**6} MB",
        f"{limits.MAX_TABLE_LINES:,} lines",
        f"{limits.MAX_TABLE_CELLS:,} cells",
        f"{limits.MAX_TEXT_CHARACTERS:,} characters",
        f"{limits.MAX_TURN_SECONDS // 60} minutes",
        f"{limits.MAX_FRAME_PIXELS:,} pixels",
        f"{limits.SAMPLE_RATES[0] // 1000} to {limits.SAMPLE_RATES[-1] // 1000} kHz",
        f"{limits.MAX_GAP_SECONDS // 3600} hours",
    ):
        assert figure in page
