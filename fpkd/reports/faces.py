"""`fpkd faces`: a contact sheet of the crops that extraction would encode."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from fpkd.cache.memo import FileMemo
from fpkd.core.errors import FpkdError
from fpkd.core.features import Absent, Cause
from fpkd.core.log import Log
from fpkd.core.turns import Clip
from fpkd.pipeline.corpora import read_corpus
from fpkd.pipeline.corpora.columns import ColumnMap
from fpkd.pipeline.faces.blazeface import require_face_support
from fpkd.pipeline.presets import VideoSettings, load_encoders
from fpkd.pipeline.workers.decoding import DecoderPool, jobs_for
from fpkd.reports.page import data_url, render, require_page_path

DECODERS = 2

Strip = list[str | None] | Absent  # by frame: the crop's URL, or None where the face is out of view


def faces(
    dataset: str | Path,
    *,
    root: str | Path | None = None,
    columns: ColumnMap | None = None,
    encoders: str | Path = "default",
    turns: int = 40,
    out: str | Path = "faces.html",
    quiet: bool = False,
) -> dict[str, Any]:
    """Shows `turns` of the turns that have a video, evenly spread. `encoders` sets the number of frames."""
    if turns < 1:
        raise FpkdError(f"--turns must be at least 1, not {turns}.")
    path = Path(out).expanduser()
    require_page_path(path, faces=True)
    settings = load_encoders(encoders)[1]["video"]
    assert isinstance(settings, VideoSettings)
    frames = settings.frames
    name, corpus = read_corpus(
        dataset, root=root, protocol=None, meld_clips="matching", memo=FileMemo(None), columns=columns
    )
    filmed = [(turn, turn.video) for turn in corpus.turns if turn.video]
    if "video" in corpus.absent or not filmed:
        raise FpkdError(
            f"{corpus.source.path} has no faces to show: {corpus.absent.get('video', 'no turn has a video')}."
        )
    require_face_support("The other commands work without faces.")

    chosen = [filmed[place] for place in np.linspace(0, len(filmed) - 1, min(turns, len(filmed))).round().astype(int)]
    strips: dict[int, Strip] = {}
    with Log(quiet=quiet).progress("faces", len(chosen)) as bar:
        for place, strip in _strips([clip for _, clip in chosen], frames):
            strips[place] = strip
            bar.update()
    absent = Counter(str(strip.cause) for strip in strips.values() if isinstance(strip, Absent))
    result = {
        "file": str(path),
        "turns": len(chosen),
        "with_face": len(chosen) - absent.total(),
        "masked": dict(absent),
    }
    rows = [(turn, Path(clip.path).name, strips[place]) for place, (turn, clip) in enumerate(chosen)]
    render("faces.html", path, dataset=name, filmed=len(filmed), frames=frames, rows=rows, result=result)
    return result


def _strips(clips: Sequence[Clip], frames: int) -> Iterator[tuple[int, Strip]]:
    """Each with its place in `clips`."""
    from fpkd.pipeline.faces.crops import jpegs  # only once OpenCV is known to start

    present = {}
    for place, clip in enumerate(clips):
        if os.path.isfile(clip.path):
            present[str(place)] = clip
        else:
            yield place, Absent(Cause.MISSING_FILE)
    with closing(DecoderPool(DECODERS)) as pool, pool.decode(jobs_for(present, frames)) as decoders:
        for key, found in decoders:
            if isinstance(found, Absent):
                yield int(key), found
            else:
                yield int(key), [data_url(crop) if crop else None for crop in jpegs(found)]
