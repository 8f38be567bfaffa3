"""Which device is used, what is said about it, and running out of its memory. The GPUs here are pretended."""

import warnings
from pathlib import Path

import pytest
import torch
from support.models import write_encoders

import fpkd
from fpkd import FpkdError
from fpkd.core import devices
from fpkd.core.devices import choose_device, describe_device
from fpkd.pipeline.encoders.batching import WithinMemory

pytestmark = pytest.mark.skipif(torch.accelerator.is_available(), reason="needs a machine with no GPU")

GPU_FULL = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB"),
    RuntimeError("CUDA error: out of memory"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("MPS backend out of memory (MPS allocated: 8.00 GiB)"),
]


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    devices._cuda_fault.cache_clear()
    yield
    devices._cuda_fault.cache_clear()


def plug_in(vendor="0x10de", kind="0x030200"):
    (card := Path("pci", vendor + kind)).mkdir(parents=True)
    (card / "vendor").write_text(f"{vendor}\n")
    (card / "class").write_text(f"{kind}\n")


@pytest.fixture
def cuda_torch(monkeypatch):
    plug_in()
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)


def raising(error):
    def fail(*arguments, **options):
        raise error

    return fail


def test_with_no_gpu_only_the_cpu_is_named():
    plug_in(vendor="0x8086")
    plug_in(kind="0x020000")  # NVIDIA makes network cards too
    assert describe_device("auto") == "Computing on the CPU."


def test_a_torch_without_cuda_is_named_unless_the_cpu_was_asked_for():
    plug_in()
    assert "CPU. The NVIDIA GPU is not used: torch" in describe_device("auto")
    assert "is built without CUDA" in describe_device("auto")
    assert describe_device("cpu") == "Computing on the CPU."
    with pytest.raises(FpkdError, match="built without CUDA"):
        choose_device("cuda")


def test_the_drivers_tool_shows_a_gpu_that_the_bus_does_not():
    Path("nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA T4'\n")
    Path("nvidia-smi").chmod(0o755)
    assert "The NVIDIA GPU is not used" in describe_device("auto")


def test_an_old_driver_is_named(cuda_torch, monkeypatch):
    warning = "CUDA initialization: The NVIDIA driver on your system is too old (found version 11040). Please update"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: warnings.warn(warning, stacklevel=1))
    assert "is too old (found version 11040))" in describe_device("auto")


def test_a_hidden_gpu_is_named(cuda_torch, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "sees 0 GPUs, with CUDA_VISIBLE_DEVICES=''" in describe_device("auto")


@pytest.mark.parametrize(
    ("attempt", "device", "said"),
    [
        (lambda *_, **__: torch.zeros(1), "cuda", "Computing on cuda (T4)."),
        (raising(RuntimeError("CUDA error: no kernel image is available\nMore")), "cpu", "image is available)"),
        (raising(GPU_FULL[1]), "cpu", "other programs have filled its memory"),
    ],
)
def test_a_gpu_is_chosen_only_if_it_computes(cuda_torch, monkeypatch, attempt, device, said):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "T4")
    monkeypatch.setattr(torch, "ones", attempt)
    assert choose_device("auto").type == device
    assert said in describe_device("auto")
    with pytest.raises(FpkdError, match="sees 1 GPUs"):
        choose_device("cuda:1")


def test_an_untested_gpu_is_used_only_when_it_is_named(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "6.4")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert (choose_device("auto").type, "--device cuda" in describe_device("auto")) == ("cpu", True)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (choose_device("auto").type, "--device mps" in describe_device("auto")) == ("cpu", True)
    assert choose_device("mps").type == "mps"


@pytest.fixture
def extract(tmp_path, tiny_model):
    Path("m.csv").write_text("text\nHello.\n")
    return lambda model=None: fpkd.extract(
        "m.csv", encoders=write_encoders(tmp_path / "x.toml", text=model or tiny_model("roberta"))
    )


def test_extract_names_the_device_when_it_has_work(extract):
    plug_in()
    assert describe_device("auto") in extract().notices
    assert describe_device("auto") not in extract().notices


@pytest.mark.parametrize("error", GPU_FULL)
def test_a_full_gpu_is_not_blamed_on_the_models_files(extract, monkeypatch, error):
    monkeypatch.setattr(torch.nn.Module, "to", raising(error))
    with pytest.raises(FpkdError, match=r"^The GPU has no memory for \S+roberta\. Free some, or use --device cpu\.$"):
        extract()


def test_nor_is_a_full_machine(extract, monkeypatch):
    monkeypatch.setattr("transformers.AutoModel.from_pretrained", lambda *_, **__: torch.empty(2**60, dtype=torch.int8))
    with pytest.raises(FpkdError, match=r"^This machine has no memory for \S+roberta"):
        extract()


class Greedy:
    def __init__(self, checkpoint, settings, runtime):
        pass

    def encode(self, inputs):
        raise torch.OutOfMemoryError


def test_a_users_own_encoder_may_run_out_too(extract):
    with pytest.raises(FpkdError, match="The GPU has no memory for test_devices:Greedy"):
        extract("test_devices:Greedy")


@pytest.mark.parametrize("error", [*GPU_FULL, MemoryError()])
def test_any_lack_of_memory_halves_the_batch(error):
    assert WithinMemory(lambda batch: raising(error)() if len(batch) > 1 else batch, len)(list("abc")) == list("abc")


def test_other_errors_do_not():
    with pytest.raises(RuntimeError, match="shape"):
        WithinMemory(raising(RuntimeError("bad shape")), len)(list("abc"))
