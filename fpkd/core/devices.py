"""Which device to compute on, in which precision, and what to say when its memory runs out."""

import errno
import functools
import os
import re
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from fpkd.core.errors import FpkdError
from fpkd.core.machine import usable_cores

PCI_DEVICES = Path("/sys/bus/pci/devices")
NVIDIA_VENDOR, DISPLAY_CLASS = "0x10de", "0x03"
OTHER_TORCH = "https://pytorch.org/get-started/locally/ has the builds of torch for each GPU and driver"

# Only CUDA's caching allocator raises torch.OutOfMemoryError. Its driver and libraries, MPS and the CPU raise these.
NO_MEMORY = re.compile(
    "out of memory|_ALLOC_FAILED|Invalid buffer size|DefaultCPUAllocator|Cannot allocate memory|bad_alloc"
)


def choose_device(name: str) -> torch.device:
    """`auto` is an NVIDIA GPU that works, or else the CPU. Other GPUs are used only when they are named."""
    if name == "auto":
        return torch.device("cpu" if torch.version.hip or _cuda_fault(0) else "cuda")
    if not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9]\d?))?", name):
        raise FpkdError(f"Unknown device {name!r}. Choose from: auto, cpu, cuda, cuda:N, mps.")
    device = torch.device(name)
    if device.type == "cuda" and (fault := _cuda_fault(device.index or 0)):
        raise FpkdError(f"There is no {name} to use: {fault}. Try --device auto.")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise FpkdError("There is no mps device: it needs a Mac with Apple silicon. Try --device auto.")
    return device


def describe_device(name: str) -> str:
    """One line that names the device which `name` chooses, and says why `auto` passed a GPU over."""
    device = choose_device(name)
    if device.type == "cuda":
        return f"Computing on {device} ({torch.cuda.get_device_name(device)})."
    if device.type == "mps":
        return "Computing on mps, on which fpkd is untested."
    return f"Computing on the CPU. {_why_no_gpu() if name == 'auto' else ''}".strip()


def _why_no_gpu() -> str:
    if torch.backends.mps.is_available():
        return "This Mac's GPU is not used, as fpkd is untested on it. To try it: --device mps"
    if torch.version.hip and torch.cuda.is_available():
        return "The AMD GPU is not used, as fpkd is untested on it. To try it: --device cuda"
    return f"The NVIDIA GPU is not used: {_cuda_fault(0)}." if _has_nvidia_gpu() else ""


@functools.cache
def _cuda_fault(index: int) -> str | None:
    """Why that GPU can't be used. torch calls a GPU available even if it has no code for it, so this tries it."""
    build = f"torch {torch.__version__}"
    if not torch.backends.cuda.is_built():
        return f"{build} is built without CUDA. {OTHER_TORCH}"
    with warnings.catch_warnings(record=True) as warned:  # its only word of a driver that is too old
        warnings.simplefilter("always")
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not count and warned:
        return f"{build} can't start CUDA ({_first_sentences(warned[0].message)}). {OTHER_TORCH}"
    if index >= count:
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            return f"{build} sees {count} GPUs, with CUDA_VISIBLE_DEVICES={visible!r}"
        hint = "" if count else ". NVIDIA's driver may be missing, or this container may have been given no GPU"
        return f"{build} sees {count} GPUs{hint}"
    try:
        torch.ones(1, device=f"cuda:{index}").add(1).item()
    except RuntimeError as error:
        if is_out_of_memory(error):
            return "other programs have filled its memory"
        return f"{build} can't compute on it ({_first_sentences(error)}). {OTHER_TORCH}"
    return None


def _first_sentences(message: object) -> str:
    return str(message).strip().partition("\n")[0].partition(" Please ")[0].rstrip(".")


def _has_nvidia_gpu() -> bool:
    """The bus shows a GPU that has no driver. Windows, and Linux inside it, have only the driver's own tool."""
    with suppress(OSError):
        for device in PCI_DEVICES.iterdir():
            vendor, kind = ((device / name).read_text().strip() for name in ("vendor", "class"))
            if vendor == NVIDIA_VENDOR and kind.startswith(DISPLAY_CLASS):
                return True
    try:
        return subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, timeout=10).stdout.startswith(b"GPU")
    except (OSError, subprocess.TimeoutExpired):
        return False


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and bool(NO_MEMORY.search(str(error)))
    )


def memory_error(wanted_for: str, error: BaseException) -> FpkdError:
    if isinstance(error, torch.OutOfMemoryError) or re.search("CUDA|CUBLAS|CUDNN|MPS|buffer size", str(error)):
        return FpkdError(f"The GPU has no memory for {wanted_for}. Free some, or use --device cpu.")
    return FpkdError(f"This machine has no memory for {wanted_for}. Free some, or give the job more.")


@contextmanager
def needing_memory(wanted_for: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise memory_error(wanted_for, error) from error
        raise


def keep_within_quota() -> None:
    """torch knows nothing of a container's share of the cores."""
    if torch.get_num_threads() > usable_cores():
        torch.set_num_threads(usable_cores())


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

    def send(self, array: NDArray[Any]) -> torch.Tensor:
        """To the device. Only from pinned memory can CUDA copy while the CPU goes on."""
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)
