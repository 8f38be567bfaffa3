"""A speech encoder's mean over time, for each layer (eq. 5)."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import gelu
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoFeatureExtractor

from fpkd.core.devices import Runtime
from fpkd.core.features import Feature
from fpkd.pipeline.encoders.batching import WithinMemory, batches_by_length
from fpkd.pipeline.encoders.checkpoints import Checkpoint
from fpkd.pipeline.encoders.loading import chosen_layers, load_model, loading, to_float16
from fpkd.pipeline.inputs import SAMPLE_RATE, Sound
from fpkd.pipeline.presets import AudioSettings

WINDOW_SAMPLES = 30 * SAMPLE_RATE  # the most that Whisper has positions for
FRAME_SAMPLES = SAMPLE_RATE // 50  # the encoders give a frame every 20 ms


class Window(NamedTuple):
    key: str
    sound: Sound
    of: int  # how many windows its turn has


class AudioEncoder:
    def __init__(self, checkpoint: Checkpoint, settings: AudioSettings, runtime: Runtime) -> None:
        self.runtime = runtime
        self.is_whisper = checkpoint.family == "whisper"
        self.model = load_model(checkpoint, runtime)
        with loading(checkpoint):
            self.extractor = AutoFeatureExtractor.from_pretrained(checkpoint.folder)
            if self.extractor.sampling_rate != SAMPLE_RATE:
                raise ValueError(f"it takes sound at {self.extractor.sampling_rate} Hz, not {SAMPLE_RATE}")
        depth = self.model.config.num_hidden_layers
        self.layers = chosen_layers(settings.layers or range(depth + 1), depth, checkpoint)

    def encode(self, sounds: Iterable[tuple[str, Sound]]) -> Iterator[tuple[str, Feature]]:
        """Features of `[layers, width]`. A long clip is the mean of equal windows."""
        batches = batches_by_length(
            (window for key, sound in sounds for window in _windows(key, sound)),
            _length,
            budget=self.runtime.batch_tokens * FRAME_SAMPLES,
            lookahead=self.runtime.batch_tokens // 16,
            same_length=not self.is_whisper,  # padding changes the output of wav2vec2 and its kin, even with a mask
        )
        model = self._whisper if self.is_whisper else self._wav2vec
        forward = WithinMemory(lambda batch: model([window.sound for window in batch]).cpu(), _length)
        done: dict[str, list[torch.Tensor]] = {}
        for batch in batches:
            for window, means in zip(batch, forward(batch), strict=True):
                done.setdefault(window.key, []).append(means)
                if len(done[window.key]) == window.of:
                    yield window.key, Feature(to_float16(torch.stack(done.pop(window.key)).mean(0)))

    def _prepared(self, sound: Sound) -> torch.Tensor:
        """One clip alone and unpadded: both the spectrogram and the waveform are scaled by their own statistics."""
        inputs = self.extractor(sound, sampling_rate=SAMPLE_RATE, padding=False, return_tensors="pt")
        values: torch.Tensor = inputs[self.extractor.model_input_names[0]]
        return values.to(self.runtime.device, self.runtime.dtype)

    @torch.inference_mode()
    def _wav2vec(self, sounds: list[Sound]) -> torch.Tensor:
        states = self.model(torch.cat([self._prepared(s) for s in sounds]), output_hidden_states=True).hidden_states
        return torch.stack([states[layer].float().mean(1) for layer in self.layers], dim=1)

    @torch.inference_mode()
    def _whisper(self, sounds: list[Sound]) -> torch.Tensor:
        """The library's own forward pass insists on 30 s and takes no mask, so this calls the same parts itself."""
        model = self.model
        clips = [gelu(model.conv2(gelu(model.conv1(self._prepared(sound)))))[0].T for sound in sounds]
        state = pad_sequence(clips, batch_first=True)  # [clips, frames, width]
        state = state + model.embed_positions.weight[: state.shape[1]]
        lengths = torch.tensor([len(clip) for clip in clips], device=state.device)[:, None]
        real = torch.arange(state.shape[1], device=state.device) < lengths
        padding = torch.zeros_like(real, dtype=state.dtype).masked_fill(~real, -math.inf)[:, None, None]
        weights = (real / lengths)[:, None]

        means = []
        for layer in range(self.layers[-1] + 1):
            if layer:
                state = model.layers[layer - 1](state, padding)
            if layer in self.layers:
                means.append(weights @ (model.layer_norm(state) if layer == len(model.layers) else state).float())
        return torch.cat(means, dim=1)


def _length(window: Window) -> int:
    return len(window.sound)


def _windows(key: str, sound: Sound) -> list[Window]:
    count = math.ceil(len(sound) / WINDOW_SAMPLES)
    return [Window(key, part, count) for part in np.array_split(sound, count)]
