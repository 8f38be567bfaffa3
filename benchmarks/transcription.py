"""fpkd's transcription beside faster-whisper's: in one run, on the same sound, with the same model and threads.

pip install faster-whisper jiwer
python -m benchmarks.transcription MANIFEST --seconds 200
"""

import itertools
import multiprocessing
import os
import random
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from tabulate import tabulate

from fpkd.cache.memo import FileMemo
from fpkd.core.features import Absent
from fpkd.pipeline.corpora.manifest import read_manifest
from fpkd.pipeline.inputs import SAMPLE_RATE, Sound
from fpkd.pipeline.speech.transcription import DEFAULT_TRANSCRIBER, Transcriber
from fpkd.pipeline.workers.decoder import decode
from fpkd.pipeline.workers.decoding import jobs_for

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # faster-whisper finds speech with onnxruntime, which sends usage metrics

WINDOW_SAMPLES = 30 * SAMPLE_RATE
PAUSE = np.zeros(SAMPLE_RATE // 4, np.float32)  # between the turns of the long recording
AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "CT2_FORCE_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}

Transcribe = Callable[[list[Sound]], list[str]]


def spoken_turns(manifest: Path, seconds: float, skip: int) -> list[tuple[Sound, str]]:
    """In a shuffled order that is always the same. Each fits one of Whisper's windows."""
    turns = [turn for turn in read_manifest(manifest).turns if turn.audio and turn.text]
    random.Random(0).shuffle(turns)
    chosen = []
    for turn in turns[skip:]:
        ((_, sound),) = decode(jobs_for({turn.id: turn.audio})[0])
        if not isinstance(sound, Absent) and len(sound) <= WINDOW_SAMPLES:
            chosen.append((sound, turn.text))
            if (seconds := seconds - len(sound) / SAMPLE_RATE) <= 0:
                break
    return chosen


def ours(folder: Path, threads: int) -> Transcribe:
    import torch

    from fpkd.core.devices import Runtime, fastest_precision
    from fpkd.pipeline.speech.whisper import Whisper

    torch.set_num_threads(threads)
    cpu = torch.device("cpu")
    precision = "float32" if torch.backends.cpu.get_cpu_capability() == "AVX2" else fastest_precision(cpu)
    whisper = Whisper(Transcriber(folder, None, "cpu", FileMemo(None)).checkpoint, Runtime(cpu, precision))

    def transcribe(sounds: list[Sound]) -> list[str]:
        heard = dict(whisper.transcribe((str(place), sound) for place, sound in enumerate(sounds)))
        return [" ".join(segment.text for segment in heard[str(place)]) for place in range(len(sounds))]

    return transcribe


def theirs(folder: Path, threads: int) -> Transcribe:
    """Short turns share batches too, as clips of one recording, and their language is detected only once."""
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    pipeline = BatchedInferencePipeline(WhisperModel(str(folder), "cpu", compute_type="int8", cpu_threads=threads))

    def transcribe(sounds: list[Sound]) -> list[str]:
        ends = np.cumsum([0, *map(len, sounds)]) / SAMPLE_RATE
        clips = [{"start": start, "end": end} for start, end in itertools.pairwise(ends)] if len(sounds) > 1 else None
        segments, _ = pipeline.transcribe(np.concatenate(sounds), beam_size=1, temperature=0, clip_timestamps=clips)
        texts = [""] * len(sounds)
        for segment in segments:
            texts[np.searchsorted(ends, (segment.start + segment.end) / 2) - 1] += segment.text
        return texts

    return transcribe


def convert(folder: Path, out: Path) -> None:
    from ctranslate2.converters import TransformersConverter

    files = ["tokenizer.json", "preprocessor_config.json"]
    TransformersConverter(str(folder), copy_files=files).convert(str(out), quantization="int8")


def measure(
    load: Callable[[Path, int], Transcribe], folder: Path, threads: int, turns: list[tuple[Sound, str]]
) -> dict[str, tuple[float, float, float]]:
    """CPU seconds, wall seconds and the percentage of words wrong, with the model loaded."""
    import jiwer
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    transcribe, plain = load(folder, threads), EnglishTextNormalizer({})
    sounds, texts = map(list, zip(*turns, strict=True))
    joined = np.concatenate([part for sound in sounds for part in (sound, PAUSE)])
    cases = {"one long recording": ([joined], [" ".join(texts)]), "short turns": (sounds, texts)}
    results = {}
    for case, (given, said) in cases.items():
        cpu, wall = time.process_time(), time.perf_counter()
        heard = transcribe(given)
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        results[case] = cpu, wall, 100 * jiwer.wer(list(map(plain, said)), list(map(plain, heard)))
    return results


def in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def main(
    manifest: Path,
    seconds: float = 200,
    skip: Annotated[int, typer.Option(help="Pass over so many turns, to measure on others.")] = 0,
    transcriber: str = DEFAULT_TRANSCRIBER,
    threads: int = 1,
    avx2: Annotated[bool, typer.Option(help="Use no later instructions, as on an older CPU.")] = False,
) -> None:
    os.environ.update({"OMP_NUM_THREADS": str(threads)} | (AVX2 if avx2 else {}))  # for the contenders' processes
    turns = spoken_turns(manifest, seconds, skip)
    folder = Transcriber(transcriber, None, "cpu", FileMemo(None)).checkpoint.folder
    with tempfile.TemporaryDirectory() as scratch:
        in_new_process(convert, folder, converted := Path(scratch, "model"))
        results = {
            "fpkd": in_new_process(measure, ours, folder, threads, turns),
            "faster-whisper": in_new_process(measure, theirs, converted, threads, turns),
        }
    rows = [
        [case, name, *result[case], result[case][0] / cpu]
        for case, (cpu, _, _) in results["fpkd"].items()
        for name, result in results.items()
    ]
    length, words = sum(len(sound) for sound, _ in turns) / SAMPLE_RATE, sum(len(text.split()) for _, text in turns)
    print(f"{len(turns)} turns, {length:.0f} s, {words} words.\n")
    header = ["", "", "CPU s", "wall s", "% of words wrong", "CPU, times ours"]
    print(tabulate(rows, header, floatfmt=("", "", ".1f", ".1f", ".1f", ".2f")))


if __name__ == "__main__":
    typer.run(main)
