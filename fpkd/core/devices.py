"""Which device to compute on, and in which precision."""

import re
from dataclasses import dataclass

import torch

from fpkd.core.errors import FpkdError


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|mps|cuda(:\d+)?", name):
        raise FpkdError(f"Unknown device {name!r}. Choose from: auto, cpu, cuda, cuda:N, mps.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise FpkdError(f"There is no {name}: torch {torch.__version__} sees {count} GPUs. Try --device auto.")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise FpkdError("There is no mps device: it needs a Mac with Apple silicon. Try --device auto.")
    return device


def fastest_precision(device: torch.device) -> str:
    """Half precision only where the hardware has instructions for it: emulated, it is several times slower."""
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):  # every CPU with AMX has these too
        return "bfloat16"
    return "float32"


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.precision)
        return dtype

    @property
    def batch_tokens(self) -> int:
        """A CPU is fastest while a batch's activations stay in its cache; a GPU needs far more to be kept busy."""
        return 1024 if self.device.type == "cpu" else 16384
