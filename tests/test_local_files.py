"""A media path is one local file, whatever its name or content says."""

import os
import socket
import threading
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support.media import hum, number_of, numbered, write_media

import fpkd
from fpkd.core.features import Cause
from fpkd.core.turns import Clip
from fpkd.pipeline.corpora.manifest import turns_of_rows
from fpkd.pipeline.corpora.tables import read_text
from fpkd.pipeline.media.container import duration
from fpkd.pipeline.media.frames import read_frames
from fpkd.pipeline.workers.decoder import decode
from fpkd.pipeline.workers.decoding import Job


@pytest.fixture
def address():
    """Of a listener that hangs up on callers, and fails the test if there was one."""
    callers = []

    def answer():
        while True:
            with server.accept()[0] as connection:
                if (said := connection.recv(4)) == b"done":
                    return
                callers.append(said)

    with socket.create_server(("127.0.0.1", 0)) as server:
        (thread := threading.Thread(target=answer, daemon=True)).start()
        yield f"127.0.0.1:{server.getsockname()[1]}"
        with socket.create_connection(server.getsockname()) as last:
            last.sendall(b"done")
        thread.join()
    assert callers == []


@pytest.mark.parametrize("form", ["http://{}/a.wav", "rtsp://{}/a", "tcp://{}", "cache:http://{}/a.wav"])
def test_a_url_is_refused(tmp_path, address, form):
    with pytest.raises(fpkd.FpkdError, match=r"row 1: .* is a URL, and only local files are opened"):
        turns_of_rows([{"video": form.format(address), "start": 1, "end": 2}], tmp_path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://{}/a.ts\n#EXT-X-ENDLIST\n"),
        ("b.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n"),
        ("a.mp4", "ffconcat version 1.0\nfile 'http://{}/a.ts'\n"),
        ("a.wav", "ffconcat version 1.0\nfile other.ts\n"),
    ],
)
def test_a_playlist_opens_nothing(tmp_path, address, name, content):
    write_media(tmp_path / "other.ts", [numbered(1)] * 25, hum()[None])
    (path := tmp_path / name).write_text(content.format(address))
    assert duration(str(path)) is None
    for frames in (None, 2):
        assert dict(decode(Job(str(path), {"": Clip(str(path))}, frames)))[""].cause == Cause.CORRUPT


@pytest.mark.parametrize("name", ["concat:a.mp4|b.mp4", "file:a.mp4", "12:30 \u0437\u0432\u0443\u043a.mp4", "-a%d.mp4"])
def test_a_name_is_only_a_name(tmp_path, name):
    write_media(tmp_path / "a.mp4", [numbered(1)])
    write_media(tmp_path / "b.mp4", [numbered(2)]).rename(tmp_path / name)
    (turn,) = turns_of_rows([{"video": name, "end": 1}], tmp_path)
    with open(turn.video.path, "rb") as file:
        assert number_of(dict(read_frames(file, {"": turn.video}, 1))[""][0]) == 2


def test_what_is_not_a_file_is_masked_and_never_read(tiny_paper):
    os.mkfifo("pipe.wav")
    os.mkdir("folder.wav")
    soundfile.write("a.wav", hum(), 16000)
    names = ["a.wav", "pipe.wav", "folder.wav", os.devnull, "concat:a.wav|a.wav", "a\0.wav"]
    Path("manifest.csv").write_text("\n".join(["audio,end", *(f"{name},1" for name in names)]))
    fpkd.extract("manifest.csv", encoders=tiny_paper, allow_missing=True, quiet=True)
    assert np.flatnonzero(fpkd.open_cache().features("audio").present).tolist() == [0]
    assert duration("pipe.wav") is None
    for name in ("pipe.wav", "folder.wav", os.devnull):
        with pytest.raises(fpkd.FpkdError, match="it is not a file"):
            read_text(Path(name))
