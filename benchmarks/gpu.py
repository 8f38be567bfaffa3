"""Checks half precision on a GPU against float32 on the CPU, and times the encoders, the heads and the extraction.

python -m benchmarks.gpu [--clips FOLDER_OF_MP4_CLIPS]

Only --clips needs PyAV and mediapipe. Where the `default` preset's models can't be had, or with --random-weights, it
builds their architectures at full size and initialises them randomly.
"""

import random
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
import typer
from tabulate import tabulate

import fpkd
from benchmarks import head
from benchmarks.generated import MELD_TURNS, write_generated
from benchmarks.stages import limit, stage
from fpkd.cache.memo import FileMemo
from fpkd.core.devices import Runtime, choose_device, fastest_precision
from fpkd.core.errors import FpkdError
from fpkd.core.modalities import Modality
from fpkd.core.turns import INPUTS, Turn
from fpkd.pipeline.encoders import Encoder
from fpkd.pipeline.encoders.agreement import MIN_COSINE, agreement
from fpkd.pipeline.encoders.checkpoints import find_checkpoint
from fpkd.pipeline.encoders.prompts import build_prompts
from fpkd.pipeline.faces.blazeface import require_face_support
from fpkd.pipeline.inputs import CROP_PIXELS, FaceStrip
from fpkd.pipeline.presets import Encoders, load_encoders
from fpkd.pipeline.workers.extractor import Model, load_encoder
from fpkd.synthetic.script import LINES
from fpkd.synthetic.voices import voice
from tests.support.models import save_model, write_encoders

CHECKED_TURNS = 8
HALVES = ("bfloat16", "float16")
SCORE_TOLERANCE = 0.5  # in weighted F1, between the same heads on two devices

LARGE = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096}
WHISPER = {"d_model": 768, "encoder_layers": 12, "encoder_attention_heads": 12, "encoder_ffn_dim": 3072}
FULL_SIZE = {
    "roberta": lambda: hf.RobertaModel(hf.RobertaConfig(max_position_embeddings=514, **LARGE)),
    "whisper": lambda: hf.WhisperModel(hf.WhisperConfig(decoder_layers=1, **WHISPER)),
    "dinov2": lambda: hf.Dinov2Model(hf.Dinov2Config(hidden_size=384, num_attention_heads=6, patch_size=14)),
}


def random_encoders(folder: Path) -> Path:
    models = (save_model(folder / name, name, build=build) for name, build in FULL_SIZE.items())
    return write_encoders(folder / "random.toml", "default", **dict(zip(INPUTS, models, strict=True)))


def has_default_models() -> bool:
    try:
        for settings in load_encoders("default")[1].values():
            find_checkpoint(settings, FileMemo(None))
    except FpkdError as error:
        print(str(error).partition("\n")[0])
        return False
    return True


def generated_inputs(modality: Modality, settings: Encoders, count: int) -> list[tuple[str, Any]]:
    rng, noise = random.Random(0), np.random.default_rng(0)
    emotions = rng.choices(list(LINES), k=count)
    made: list[Any]
    if modality == "text":
        turns = [Turn(str(n), str(n // 10), "Anna", rng.choice(LINES[emotion])) for n, emotion in enumerate(emotions)]
        made = list(build_prompts(turns, settings["text"]))
    elif modality == "audio":
        made = [voice(emotion, rng.uniform(1, 5), rng.uniform(100, 250), noise) for emotion in emotions]
    else:
        frames, block = settings["video"].frames, CROP_PIXELS // 7
        patterns = noise.integers(0, 256, (count, frames, 7, 7, 3), np.uint8)
        made = [FaceStrip(pattern.repeat(block, 1).repeat(block, 2), np.ones(frames, bool)) for pattern in patterns]
    return [(str(number), item) for number, item in enumerate(made)]


def encoder_table(settings: Encoders, device: str, turns: int) -> tuple[str, list[str]]:
    """Also gives each modality and precision whose features do not agree with float32 on the CPU."""
    runtime = Runtime(choose_device(device), fastest_precision(choose_device(device)))
    precisions = list(dict.fromkeys([*HALVES, runtime.precision]))
    top, rows, faults = limit(runtime), [], []
    for modality in INPUTS:
        own, inputs = settings[modality], generated_inputs(modality, settings, turns)
        checkpoint, first = find_checkpoint(own, FileMemo(None)), inputs[:CHECKED_TURNS]
        expected = _values(load_encoder(Model(checkpoint, own, "float32"), torch.device("cpu")), first)
        cosines = []
        for precision in precisions:
            encoder = load_encoder(Model(checkpoint, own, precision), runtime.device)
            cosines.append(agreement(found := _values(encoder, first), expected))
            if not cosines[-1] >= MIN_COSINE > agreement(np.roll(found, 1, axis=0), expected):
                faults.append(f"{modality} in {precision}")
            if precision == runtime.precision:
                seconds, work = stage(encoder, inputs)
        rows.append([modality, 1000 * seconds, 100 * work / seconds / top, *cosines])
    header = ["", "ms a turn", "% of the limit", *(f"{precision} cosine" for precision in precisions)]
    table = tabulate(rows, header, floatfmt=("", ".2f", ".0f", *[".4f"] * len(precisions)))
    return f"Timed in {runtime.precision}, whose limit is {top:,.0f} GFLOP/s.\n\n{table}", faults


def _values(encoder: Encoder, inputs: list[tuple[str, Any]]) -> list[Any]:
    features = dict(encoder.encode(inputs))
    return [features[key].values for key, _ in inputs]


def head_line(folder: Path, device: str, turns: int, seeds: int) -> str:
    cache, run = write_generated(folder / "features", turns), folder / "run"
    found = head.measure(cache, None, run, seeds, ",".join(INPUTS), device)
    here, there = (fpkd.evaluate(run, "generated", cache=cache, device=d, quiet=True).test for d in (device, "cpu"))
    assert abs(here.weighted_f1 - there.weighted_f1) < SCORE_TOLERANCE, (here.weighted_f1, there.weighted_f1)
    seconds, ratio = found["fit"]["seconds"], found["speed_up"]
    return f"fit, {seeds} seeds on {turns:,} generated turns: {seconds:.1f} s, {ratio:.2f}x Head."


def extraction(clips: Path, encoders: str, device: str, turns: int) -> None:
    try:
        require_face_support("Until then, the extraction is not timed.")
    except FpkdError as error:
        print(error)
        return
    from benchmarks import extract

    extract.main(clips, turns, rounds=1, encoders=encoders, device=device, skip="Serial", stages=False)


def main(
    clips: Path | None = None,
    random_weights: bool = False,
    device: str = "cuda",
    turns: int = 512,
    fit_turns: int = MELD_TURNS,
    seeds: int = 5,
) -> None:
    where = choose_device(device)
    print(torch.cuda.get_device_name(where) if where.type == "cuda" else device, f"with torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        encoders = "default"
        if random_weights or not has_default_models():
            print("The models have the default architectures, with random weights.")
            encoders = str(random_encoders(Path(scratch)))
        table, faults = encoder_table(load_encoders(encoders)[1], device, turns)
        print(table, "\n", flush=True)
        print(head_line(Path(scratch), device, fit_turns, seeds), "\n")
        if clips:
            extraction(clips, encoders, device, turns)
    if faults:
        raise SystemExit(f"These do not agree with float32 on the CPU: {', '.join(faults)}.")


if __name__ == "__main__":
    typer.run(main)
