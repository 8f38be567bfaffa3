"""`fpkd extract` beside the baselines: in one run, on the same clips, in turns.

python -m benchmarks.extract FOLDER_OF_MP4_CLIPS --turns 34 --rounds 2
python -m benchmarks.extract FOLDER_OF_MP4_CLIPS --turns 51 --rounds 2 --decoders
"""

import functools
import multiprocessing
import os
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated
from unittest import mock

import numpy as np
import typer
from tabulate import tabulate

import fpkd
from benchmarks.baselines import loader, loader_batches, serial
from benchmarks.inputs import clips_in, short_clips
from benchmarks.stages import limit, stage, timed
from fpkd.cache.memo import FileMemo
from fpkd.core.devices import Runtime, choose_device, fastest_precision
from fpkd.core.features import Absent
from fpkd.core.log import Log
from fpkd.core.machine import usable_cores
from fpkd.core.turns import INPUTS
from fpkd.pipeline.corpora.manifest import read_manifest
from fpkd.pipeline.encoders.agreement import MIN_COSINE, agreement
from fpkd.pipeline.encoders.checkpoints import find_checkpoint
from fpkd.pipeline.plan import gather_inputs
from fpkd.pipeline.presets import load_encoders
from fpkd.pipeline.workers.decoder import decode
from fpkd.pipeline.workers.decoding import jobs_for
from fpkd.pipeline.workers.extractor import Model, load_encoder

OURS, PADDED = "fpkd", "Serial at 30 s"


def contenders(manifest: Path, encoders: str, device: str, autocast: str) -> dict[str, Callable[[Path], object]]:
    """Each takes a folder to write into."""
    given = manifest, load_encoders(encoders)[1]
    return {
        OURS: functools.partial(_ours, manifest, encoders, device),
        "Serial": functools.partial(serial, *given, device=device),
        PADDED: functools.partial(serial, *given, device=device, padded=True),
        f"Loader, {autocast}": functools.partial(loader, *given, device=device, precision=autocast),
    }


def _ours(manifest: Path, encoders: str, device: str, out: Path) -> None:
    fpkd.extract(manifest, cache=out, encoders=encoders, device=device, quiet=True)


def _alone(work: Callable[[Path], object], out: Path) -> tuple[float, float]:
    """In a new process. Its seconds, and the CPU seconds of it and its children."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_seconds, work, out).result()


def _seconds(work: Callable[[Path], object], out: Path) -> tuple[float, float]:
    multiprocessing.set_start_method("fork", force=True)  # for Loader's workers, as is usual
    before = sum(os.times()[:4])
    return timed(lambda: work(out)), sum(os.times()[:4]) - before


def _our_decoders(manifest: Path, out: Path) -> None:
    """A whole extraction, with as many decoders as beside a GPU."""
    (encoders := out / "instant.toml").write_text(
        "".join(f'[{modality}]\nmodel = "benchmarks.stages:Instant"\n' for modality in INPUTS)
    )
    with mock.patch("fpkd.pipeline.workers.extractor.decoding_cores", lambda _, cores: cores):
        result = fpkd.extract(manifest, cache=out / "cache", encoders=encoders, device="cpu", quiet=True)
    (out / "handed").write_text(str([result.encoded[modality] for modality in INPUTS]))


def _loaders_workers(manifest: Path, out: Path) -> None:
    batches = loader_batches(manifest, load_encoders("default")[1], out)
    handed = [modality for batch in batches for _, inputs in batch for modality in inputs]
    (out / "handed").write_text(str([handed.count(modality) for modality in INPUTS]))


def decoder_race(manifest: Path, turns: int, rounds: int) -> str:
    """How fast each hands turns to encoders that take no time. Starting the decoders is part of it."""
    times, handed = defaultdict(list), set()
    for _ in range(rounds):
        for name, work in {OURS: _our_decoders, "Loader": _loaders_workers}.items():
            out = Path(tempfile.mkdtemp(dir=manifest.parent))
            times[name].append(_alone(functools.partial(work, manifest), out))
            handed.add((out / "handed").read_text())
    assert len(handed) == 1, f"they handed over different numbers of inputs: {handed}"
    ours, rows = np.median(times[OURS], axis=0), []
    for name, own in times.items():
        median = np.median(own, axis=0)
        rows.append([name, turns / median[0], " ".join(f"{wall:.1f}" for wall, _ in own), *median, *median / ours])
    header = ["", "turns a second", "s, by round", "s", "CPU s", "s, times ours", "CPU s, times ours"]
    return f"{turns} turns on {usable_cores()} cores:\n\n{tabulate(rows, header, floatfmt='.2f', disable_numparse=[2])}"


def race(manifest: Path, turns: int, encoders: str, device: str, autocast: str, rounds: int, skip: str) -> str:
    """Each runs in a new process. Its time takes in loading the models, and not importing the libraries."""
    seconds, folders = defaultdict(list), {}
    for _ in range(rounds):
        for name, work in contenders(manifest, encoders, device, autocast).items():
            if not (skip and name.startswith(skip)):
                folders[name] = Path(tempfile.mkdtemp(dir=manifest.parent))
                seconds[name].append(_alone(work, folders[name])[0])
    ours, rows = statistics.median(seconds[OURS]), []
    for name, times in seconds.items():
        cosines = [] if name == OURS else _agreement(folders[OURS], folders[name], name != PADDED)
        median = statistics.median(times)
        rows.append([name, 1000 * median / turns, " ".join(f"{t:.1f}" for t in times), median / ours, *cosines])
    size = sum(path.stat().st_size for path in folders[OURS].rglob("*") if path.is_file())
    header = ["", "ms a turn", "s, by round", "times ours", *(f"{modality} cosine" for modality in INPUTS)]
    table = tabulate(rows, header, floatfmt=("", ".0f", "", ".2f", ".4f", ".4f", ".4f"), disable_numparse=[2])
    return f"{table}\n\nThe cache takes {size / turns / 1000:.0f} KB a turn."


def _agreement(cache: Path, folder: Path, has_our_audio: bool) -> list[float]:
    cosines = []
    for modality in INPUTS:
        ours = fpkd.open_cache(cache).features(modality)
        theirs = np.array([np.load(folder / f"{modality}-{place}.npy") for place in np.flatnonzero(ours.present)])
        cosines.append(agreement(ours.values[ours.present], theirs))
        assert agreement(np.roll(ours.values[ours.present], 1, axis=0), theirs) < MIN_COSINE, "shuffled turns agree"
        assert cosines[-1] >= MIN_COSINE or (modality == "audio" and not has_our_audio), f"{modality}: {cosines[-1]}"
    return cosines


def shares(manifest: Path, turns: int, encoders: str, device: str) -> str:
    runtime = Runtime(choose_device(device), fastest_precision(choose_device(device)))
    settings, memo, top = load_encoders(encoders)[1], FileMemo(None), limit(runtime)
    rows = []
    for modality in INPUTS:
        own = settings[modality]
        sources = gather_inputs(read_manifest(manifest).turns[:turns], own, memo, Log(quiet=True)).by_key
        inputs, decoding = list(sources.items()), None
        if modality != "text":
            jobs = jobs_for(sources, settings["video"].frames if modality == "video" else None)
            list(decode(jobs[0]))
            began = time.process_time()
            inputs = [result for job in jobs for result in decode(job) if not isinstance(result[1], Absent)]
            decoding = 1000 * (time.process_time() - began) / len(jobs)
        encoder = load_encoder(Model(find_checkpoint(own, memo), own, runtime.precision), runtime.device)
        seconds, work = stage(encoder, inputs)
        rows.append([modality, decoding, 1000 * seconds, work, 100 * work / seconds / top])
    table = tabulate(rows, ["", "decoding, ms of CPU", "encoder, ms", "GFLOP", "% of the limit"], floatfmt=".0f")
    return f"The limit in {runtime.precision} is {top:.0f} GFLOP/s. For one turn:\n\n{table}"


def main(
    clips: Path,
    turns: int = 34,
    rounds: int = 2,
    encoders: str = "default",
    device: str = "auto",
    autocast: Annotated[str | None, typer.Option(help="Loader's precision. The device's fastest if unset.")] = None,
    skip: Annotated[str, typer.Option(help="Leave out the baselines whose names begin so.")] = "",
    stages: bool = True,
    decoders: Annotated[bool, typer.Option(help="Time only the decoding, against Loader's.")] = False,
) -> None:
    where = choose_device(device)
    with tempfile.TemporaryDirectory() as scratch:
        manifest = short_clips(clips_in(clips), Path(scratch), turns)
        if decoders:
            print(decoder_race(manifest, turns, rounds))
            return
        print(race(manifest, turns, encoders, str(where), autocast or fastest_precision(where), rounds, skip), "\n")
        if stages:
            print(shares(manifest, len(clips_in(clips)), encoders, device))


if __name__ == "__main__":
    typer.run(main)
