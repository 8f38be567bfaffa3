"""Every command and its Python function, on small and large inputs.

python -m benchmarks.wide FOLDER_OF_MP4_CLIPS SCRATCH --only 'predict|report'

Inputs are kept in SCRATCH for the next time. Predictions use the demo's run, and so the `small` encoders.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import typer

import fpkd
from benchmarks import inputs
from benchmarks.generated import MELD_TURNS, NAME, write_generated
from fpkd.cache.folder import Cache
from fpkd.core.features import Feature
from fpkd.core.log import Log
from fpkd.core.turns import INPUTS
from fpkd.pipeline.corpora.manifest import read_manifest
from fpkd.pipeline.encoders.checkpoints import find_checkpoint, fingerprint
from fpkd.pipeline.media.container import duration
from fpkd.pipeline.plan import gather_inputs
from fpkd.pipeline.presets import load_encoders

SMALL, LARGE = 1400, 140_000
SHARD_TURNS = 75  # about what 30 s of encoding on a few CPU cores gives

# The command line, with a stopwatch around the Python function that it calls.
STOPWATCH = """
import atexit, os, sys, time, fpkd, fpkd.cli
def watched(name, load=fpkd.__getattr__):
    function = load(name)
    def call(*arguments, **options):
        began = time.perf_counter()
        result = function(*arguments, **options)
        open(os.environ["FUNCTION_SECONDS"], "w").write(f"{time.perf_counter() - began:.1f}")
        return result
    return call
def peak():
    kilobytes = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
    open(os.environ["PEAK_MB"], "w").write(f"{int(kilobytes) / 1000:,.0f}")
fpkd.__getattr__ = watched
atexit.register(peak)
fpkd.cli.main()
"""

Case = tuple[str, Callable[[], list[Any]]]


class Bench:
    """Makes each input when a case first asks for it."""

    def __init__(self, clips: list[Path], folder: Path) -> None:
        self.clips, self.folder = clips, folder

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        if not (path := self.folder / name).exists():
            make(path)
        return path

    def short(self, turns: int) -> Path:
        return self.made(f"short-{turns}", lambda path: inputs.short_clips(self.clips, path, turns)) / "clips.csv"

    def text(self, turns: int) -> Path:
        return self.made(f"text-{turns}.csv", lambda path: inputs.write_manifest(path, inputs.spoken(turns)))

    def film(self, minutes: int, ending: str) -> Path:
        style = ("mpeg4", (720, 480), {"bf": "2"}) if ending == "avi" else ("libx264", (1280, 720), {"g": "48"})
        lap = self.made(f"lap.{ending}", lambda path: inputs.joined(self.clips, path, *style))
        laps = round(60 * minutes / (duration(str(lap)) or 1))
        return self.made(f"{minutes}.{ending}", lambda path: inputs.repeated(lap, path, laps))

    def avi_manifest(self, minutes: int, turns: int) -> Path:
        film = self.film(minutes, "avi")
        spans = inputs.spans(duration(str(film)) or 0, turns)
        rows = ({"dialogue": 1, "video": film, "start": start, "end": end} for start, end in spans)
        return inputs.write_manifest(film.with_suffix(".csv"), rows)

    def subtitled(self, minutes: int, turns: int) -> list[Any]:
        film = self.film(minutes, "mp4")
        return [film, "--subtitles", inputs.write_subtitles(film.with_suffix(".srt"), duration(str(film)) or 0, turns)]

    def speech(self, minutes: int) -> Path:
        return self.made(f"speech-{minutes}.flac", lambda path: inputs.write_speech(self.clips, path, 60 * minutes))

    def features(self, turns: int) -> list[Any]:
        """With all three modalities, or at the largest size with text alone."""
        modalities = "text" if turns == LARGE else INPUTS
        return ["--cache", self.made(f"features-{turns}", lambda path: write_generated(path, turns, modalities))]

    def fit(self, turns: int) -> list[Any]:
        runs = self.folder.glob(f"run-{turns}-*")
        return ["fit", *self.features(turns), "--seeds", 1, "--out", self.folder / f"run-{turns}-{len(list(runs))}"]

    def run(self, turns: int) -> Path:
        cache = self.features(turns)[1]
        return self.made(f"run-{turns}-0", lambda path: fpkd.fit(cache=cache, seeds=1, out=path, quiet=True))

    def demo_run(self) -> Path:
        return self.made("demo", lambda path: fpkd.demo(path, quiet=True)) / "runs" / "demo-001"

    def extracted(self, turns: int) -> list[Any]:
        folder = self.made(f"extracted-{turns}", lambda path: _pretend_extraction(path, turns))
        return ["--dataset", folder / "turns.csv", "--cache", folder / "cache"]


def _pretend_extraction(folder: Path, turns: int) -> None:
    """A file for each turn, and placeholders for its features and soundprint. An unchanged extraction reads none."""
    folder.mkdir()
    for number in range(turns):
        (folder / f"{number}.mp4").write_text(str(number))
    rows = (row | {"video": f"{number}.mp4"} for number, row in enumerate(inputs.spoken(turns)))
    manifest, cache = inputs.write_manifest(folder / "turns.csv", rows), Cache(folder / "cache")
    table, memo, placeholder = read_manifest(manifest).turns, cache.memo(), Feature(np.ones((1, 1), np.float16))
    cache.create()
    for modality in INPUTS:
        settings = load_encoders("default")[1][modality]
        store = cache.store(fingerprint(find_checkpoint(settings, memo), settings, "float32"))
        keys = list(gather_inputs(table, settings, memo, Log(quiet=True)).by_key)
        for first in range(0, len(keys), SHARD_TURNS):
            store.write(dict.fromkeys(keys[first : first + SHARD_TURNS], placeholder))
        for key, turn in zip(keys, table, strict=True) if modality == "audio" else ():
            memo.add_soundprints(turn.audio.path, {key: key})
    memo.save()
    fpkd.extract(manifest, cache=cache.folder, quiet=True)


def cases(b: Bench) -> Iterator[Case]:
    small, whisper = ["--encoders", "small"], ["--transcriber", "openai/whisper-base"]
    yield "--help", lambda: ["--help"]
    for n in (17, 170):
        yield f"extract, {n} short clips", lambda n=n: ["extract", "--dataset", b.short(n), *small]
    for n in (100, 1000):
        yield f"extract, text alone, {n:,} turns", lambda n=n: ["extract", "--dataset", b.text(n), *small]
    video = [*small, "--modalities", "video"]
    yield (
        "extract, faces of a 9-minute AVI, 100 turns",
        lambda: ["extract", "--dataset", b.avi_manifest(9, 100), *video],
    )
    for n in (MELD_TURNS, LARGE):
        yield f"extract, unchanged, {n:,} turns", lambda n=n: ["extract", *b.extracted(n)]
    for n in (SMALL, MELD_TURNS, LARGE):
        size = f"{n:,} turns{', text alone' if n == LARGE else ''}"
        yield f"fit, 1 seed, {size}", lambda n=n: b.fit(n)
        yield f"compare, {size}", lambda n=n: ["compare", b.run(n), b.run(n)]
        yield f"report, {size}", lambda n=n: ["report", b.run(n), "--out", "report.html"]
        yield f"cache info, {size}", lambda n=n: ["cache", "info", *b.features(n)]
        yield f"cache verify, {size}", lambda n=n: ["cache", "verify", *b.features(n)]
        yield f"cache prune, {size}", lambda n=n: ["cache", "prune", *b.features(n)]
        yield f"cache forget, {size}", lambda n=n: ["cache", "forget", "--dialogue", "d1", *b.features(n)]
        yield f"cache export, {size}", lambda n=n: ["cache", "export", *b.features(n)]
    yield f"fit, 1 seed, {MELD_TURNS:,} turns, streamed", lambda: [*b.fit(MELD_TURNS), "--set", "memory_gb=0.01"]
    yield (
        f"evaluate, {MELD_TURNS:,} turns",
        lambda: ["evaluate", b.run(MELD_TURNS), "--dataset", NAME, *b.features(MELD_TURNS)],
    )
    yield "runs", lambda: ["runs", b.run(SMALL).parent]
    yield "faces, 17 clips", lambda: ["faces", "--dataset", b.short(17)]
    yield f"ablate, 1 seed, {SMALL:,} turns", lambda: ["ablate", *b.features(SMALL), "--seeds", 1]
    yield f"sweep, 4 trials, {SMALL:,} turns", lambda: ["sweep", *b.features(SMALL), "--seeds", 1, "--trials", 4]
    yield "predict, one clip", lambda: ["predict", b.demo_run(), b.clips[0], "--text", "Oh, no!"]
    for n in (100, 1000):
        yield (
            f"predict, text alone, {n:,} turns",
            lambda n=n: ["predict", b.demo_run(), b.text(n), "--out", "turns.csv"],
        )
    yield "predict, a folder of 17 clips", lambda: ["predict", b.demo_run(), b.short(17).parent, *whisper]
    for minutes in (6, 60):
        yield (
            f"predict, {minutes} minutes of 720p, {5 * minutes} subtitles",
            lambda m=minutes: ["predict", b.demo_run(), *b.subtitled(m, 5 * m), "--out", "turns.csv"],
        )
        yield (
            f"predict, {minutes} minutes of speech, no subtitles",
            lambda m=minutes: ["predict", b.demo_run(), b.speech(m), *whisper, "--out", "turns.csv"],
        )


def measure(arguments: list[Any]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        notes = {name: Path(folder, name) for name in ("FUNCTION_SECONDS", "PEAK_MB")}
        command, began = [sys.executable, "-c", STOPWATCH, *map(str, arguments)], time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=os.environ | notes, capture_output=True, text=True)
        seconds = time.perf_counter() - began
        if done.returncode:
            raise SystemExit(done.stderr)
        return [f"{seconds:.1f}", *(path.read_text() if path.exists() else "" for path in notes.values())]


def main(clips: Path, scratch: Path, only: str = "") -> None:
    scratch.mkdir(parents=True, exist_ok=True)
    print("| command | s | in its function, s | peak MB |\n|---|--:|--:|--:|")
    for name, arguments in cases(Bench(inputs.clips_in(clips.resolve()), scratch.resolve())):
        if re.search(only, name):
            print("|", " | ".join([name, *measure(arguments())]), "|", flush=True)


if __name__ == "__main__":
    typer.run(main)
