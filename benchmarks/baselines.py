"""The usual ways to extract features, rewritten from descriptions: none of this is those projects' code.

Serial works as MERTools and MMSA-FET do, and Loader as TelME does. Both use fpkd's checkpoints, prompts, choice of
frames, face tracker and forward passes, so that only the way of running them differs.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import soundfile
import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.inputs import sound_of
from fpkd.cache.memo import FileMemo
from fpkd.core.devices import Runtime
from fpkd.core.features import Absent, Feature
from fpkd.core.machine import usable_cores
from fpkd.core.modalities import Modality
from fpkd.core.turns import INPUTS
from fpkd.pipeline.corpora.manifest import read_manifest
from fpkd.pipeline.encoders.audio import FRAME_SAMPLES, AudioEncoder
from fpkd.pipeline.encoders.checkpoints import find_checkpoint
from fpkd.pipeline.encoders.face import FaceEncoder
from fpkd.pipeline.encoders.prompts import build_prompts
from fpkd.pipeline.encoders.text import TextEncoder
from fpkd.pipeline.faces.speaker import face_strip
from fpkd.pipeline.inputs import SAMPLE_RATE, FaceStrip, Sound
from fpkd.pipeline.media.frames import choose_frames
from fpkd.pipeline.presets import Encoders

LOADER_BATCH = 4


@dataclass(frozen=True)
class WholeBatches(Runtime):
    """Takes each batch as it is given."""

    @property
    def batch_tokens(self) -> int:
        return 2**20


class Turns(Dataset[tuple[str, dict[Modality, Any]]]):
    def __init__(self, manifest: Path, settings: Encoders, out: Path) -> None:
        self._turns = read_manifest(manifest).turns
        self._prompts = list(build_prompts(self._turns, settings["text"]))
        self._frames, self._out = settings["video"].frames, out

    def __len__(self) -> int:
        return len(self._turns)

    def __getitem__(self, place: int) -> tuple[str, dict[Modality, Any]]:
        path = Path(self._turns[place].video.path)
        inputs = {"text": self._prompts[place], "audio": self._sound(path), "video": self._face(path)}
        return str(place), {modality: given for modality, given in inputs.items() if not isinstance(given, Absent)}

    def _sound(self, path: Path) -> Sound | Absent:
        if isinstance(sound := sound_of(path), Absent):
            return sound
        soundfile.write(wav := self._out / f"{path.stem}.wav", sound, SAMPLE_RATE, "FLOAT")
        return soundfile.read(wav, dtype="float32")[0]

    def _face(self, path: Path) -> FaceStrip | Absent:
        capture, frames, times = cv2.VideoCapture(str(path)), [], []
        while (frame := capture.read()[1]) is not None:
            frames.append(frame)
            times.append(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
        chosen = choose_frames(np.array(times), 0, times[-1] + 1 / capture.get(cv2.CAP_PROP_FPS), self._frames)
        return face_strip([cv2.cvtColor(frames[number], cv2.COLOR_BGR2RGB) for number in chosen])


class AutocastAudio(AudioEncoder):
    """Keeps the spectrogram out of autocast."""

    def spectrograms(self, sounds: list[Sound]) -> tuple[torch.Tensor, torch.Tensor]:
        with torch.autocast(self.runtime.device.type, enabled=False):
            return super().spectrograms(sounds)


class PaddedWhisper(AudioEncoder):
    """The library's own forward pass, on 30 s, pooled over the clip's frames."""

    @torch.inference_mode()
    def encode(self, sounds: Any) -> Iterator[tuple[str, Feature]]:
        for key, sound in sounds:
            spectrum = self.extractor(sound, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
            states = self.model(spectrum.to(self.runtime.device), output_hidden_states=True).hidden_states
            means = [states[layer][0, : len(sound) // FRAME_SAMPLES].mean(0) for layer in self.layers]
            yield key, Feature(torch.stack(means).half().cpu().numpy())


def _load(settings: Encoders, device: str, audio: type[AudioEncoder]) -> dict[Modality, Any]:
    runtime = WholeBatches(torch.device(device), "float32")
    return {
        modality: kind(find_checkpoint(settings[modality], FileMemo(None)), settings[modality], runtime)
        for modality, kind in zip(INPUTS, (TextEncoder, audio, FaceEncoder), strict=True)
    }


def _encode(models: dict[Modality, Any], batch: list[tuple[str, dict[Modality, Any]]], out: Path) -> None:
    for modality, model in models.items():
        for key, feature in model.encode([(key, inputs[modality]) for key, inputs in batch if modality in inputs]):
            np.save(out / f"{modality}-{key}.npy", feature.values)


def serial(manifest: Path, settings: Encoders, out: Path, device: str, *, padded: bool = False) -> None:
    models, turns = _load(settings, device, PaddedWhisper if padded else AudioEncoder), Turns(manifest, settings, out)
    for place in range(len(turns)):
        _encode(models, [turns[place]], out)


def loader_batches(manifest: Path, settings: Encoders, out: Path) -> Iterator[list[tuple[str, dict[Modality, Any]]]]:
    return iter(DataLoader(Turns(manifest, settings, out), LOADER_BATCH, num_workers=usable_cores(), collate_fn=list))


def loader(manifest: Path, settings: Encoders, out: Path, device: str, *, precision: str) -> None:
    batches = loader_batches(manifest, settings, out)
    models = _load(settings, device, AutocastAudio)
    half = torch.autocast(torch.device(device).type, getattr(torch, precision)) if precision != "float32" else None
    with half or contextlib.nullcontext():
        for batch in batches:
            _encode(models, batch, out)
