"""Silero VAD in NumPy, so that a decoder needs no torch. Only the weights are read from its maker's package."""

import functools
from collections.abc import Iterator
from importlib.metadata import distribution

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from safetensors.numpy import load_file

from fpkd.pipeline.inputs import Sound

STEP_SAMPLES = 512  # 32 ms
CONTEXT_SAMPLES = 64  # of the step before; as many are mirrored after the step's end
WINDOW, HOP = 256, 128
STRIDES = {"conv1": 1, "conv2": 2, "conv3": 2, "conv4": 1}
STEPS_AT_ONCE = 32

Values = NDArray[np.float32]


def speech_probabilities(sound: Sound) -> Iterator[float]:
    """One for each step, computed as they are asked for."""
    weights = _weights()
    padded = np.pad(sound, (CONTEXT_SAMPLES, -len(sound) % STEP_SAMPLES))
    steps = sliding_window_view(padded, CONTEXT_SAMPLES + STEP_SAMPLES)[::STEP_SAMPLES]
    hidden = cell = np.zeros(weights["lstm_cell.weight_hh"].shape[1], np.float32)
    bias = weights["lstm_cell.bias_ih"] + weights["lstm_cell.bias_hh"]
    for first in range(0, len(steps), STEPS_AT_ONCE):
        for given in _encoded(steps[first : first + STEPS_AT_ONCE]) @ weights["lstm_cell.weight_ih"].T + bias:
            gates = (given + weights["lstm_cell.weight_hh"] @ hidden).reshape(4, -1)
            admit, keep, _, show = _sigmoid(gates)
            cell = keep * cell + admit * np.tanh(gates[2])
            hidden = show * np.tanh(cell)
            logit = weights["final_conv.weight"].ravel() @ np.maximum(hidden, 0) + weights["final_conv.bias"]
            yield _sigmoid(logit).item()


@functools.cache
def _weights() -> dict[str, Values]:
    """Importing the package would import torch, and set its threads to one."""
    return load_file(str(distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")))


def _encoded(steps: Values) -> Values:
    """[steps, samples] to [steps, width]."""
    weights = _weights()
    frames = sliding_window_view(np.pad(steps, ((0, 0), (0, CONTEXT_SAMPLES)), "reflect"), WINDOW, 1)[:, ::HOP]
    values = np.hypot(*np.split(np.tensordot(frames, weights["stft_conv.weight"][:, 0], (2, 1)), 2, -1))
    for layer, stride in STRIDES.items():
        windows = sliding_window_view(np.pad(values, ((0, 0), (1, 1), (0, 0))), 3, 1)[:, ::stride]
        values = np.tensordot(windows, weights[f"{layer}.weight"], ((2, 3), (1, 2))) + weights[f"{layer}.bias"]
        values = np.maximum(values, 0)
    return np.asarray(values[:, 0])


def _sigmoid(values: Values) -> Values:
    return np.asarray(0.5 + 0.5 * np.tanh(values / 2), np.float32)
