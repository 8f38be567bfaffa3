"""A speech encoder's mean over time, for each layer (eq. 5)."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import gelu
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
MIN_POWER, DECADES = 1e-10, 8  # Whisper's spectrogram ends at this floor, and so far below the clip's peak
MIN_VARIANCE = 1e-7  # what wav2vec2's own preparation adds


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
        if self.is_whisper:
            self._filters = runtime.send(self.extractor.mel_filters.T.astype(np.float32))
            self._taper = torch.hann_window(self.extractor.n_fft, device=runtime.device)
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

    def spectrograms(self, sounds: list[Sound]) -> tuple[torch.Tensor, torch.Tensor]:
        """Whisper's, as `[clips, bands, steps]`, and the mask of each clip's own steps.

        Each is what the library gives for that clip alone, followed by zeros. In a batch, the library would let the
        padding into a clip's last steps, and bring the result back to the CPU.
        """
        size, hop = self.extractor.n_fft, self.extractor.hop_length
        sounds = [sound[: self.extractor.n_samples] for sound in sounds]
        samples = np.zeros((len(sounds), max(map(len, sounds)) + size), np.float32)
        for row, sound in zip(samples, sounds, strict=True):
            row[: len(sound) + size] = np.pad(sound, size // 2, "reflect")
        steps = np.array([len(sound) // hop for sound in sounds])
        real = self.runtime.send(np.arange(steps.max()) < steps[:, None])[:, None]

        spectra = torch.stft(
            self.runtime.send(samples), size, hop, window=self._taper, center=False, return_complex=True
        )
        levels = (self._filters @ (spectra[..., :-1].abs() ** 2).contiguous() * real).clamp(min=MIN_POWER).log10()
        levels = levels.maximum(levels.amax((1, 2), keepdim=True) - DECADES)
        return ((levels + 4) / 4 * real).to(self.runtime.dtype), real

    @torch.inference_mode()
    def _wav2vec(self, sounds: list[Sound]) -> torch.Tensor:
        samples = self.runtime.send(np.stack(sounds)).float()
        if self.extractor.do_normalize:
            variance, mean = torch.var_mean(samples, 1, correction=0, keepdim=True)
            samples = (samples - mean) / (variance + MIN_VARIANCE).sqrt()
        states = self.model(samples.to(self.runtime.dtype), output_hidden_states=True).hidden_states
        return torch.stack([states[layer].float().mean(1) for layer in self.layers], dim=1)

    @torch.inference_mode()
    def _whisper(self, sounds: list[Sound]) -> torch.Tensor:
        """The library's own forward pass insists on 30 s and takes no mask, so this calls the same parts itself."""
        model = self.model
        levels, real = self.spectrograms(sounds)
        # Past a clip's end, each convolution must see zeros, as it would with that clip alone.
        state = gelu(model.conv2(gelu(model.conv1(levels)) * real)).mT.contiguous()  # [clips, frames, width]
        state = state + model.embed_positions.weight[: state.shape[1]]
        real = real[:, 0, :: model.conv2.stride[0]]
        padding = torch.zeros_like(real, dtype=state.dtype).masked_fill(~real, -math.inf)[:, None, None]
        weights = (real / real.sum(1, keepdim=True))[:, None]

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
