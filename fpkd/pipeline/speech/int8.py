"""Linear layers in 8-bit integers, for x86 CPUs."""

import functools

import torch
from torch import Tensor

ZERO = 128  # oneDNN takes its inputs unsigned
MAX_INPUT = 127
# Without VNNI, a CPU adds each two products in 16 bits, which weights of more than 7 bits would overflow.
HAS_VNNI = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu.get_capabilities().get("avx512_vnni")
MAX_WEIGHT = 127 if HAS_VNNI else 63


@functools.cache
def has_int8(device: torch.device) -> bool:
    """torch has no public call for these kernels, so they are used only where a trial gives the right product."""
    if device.type != "cpu" or not torch.cpu.get_capabilities().get("avx2"):
        return False
    weight, values = torch.linspace(-1, 1, 64 * 32).view(32, 64), torch.linspace(1, 2, 4 * 64).view(4, 64)
    try:
        return torch.allclose(Int8Linear(weight, torch.zeros(32))(values), values @ weight.T, rtol=0.02, atol=0.5)
    except (AttributeError, RuntimeError):
        return False


class Int8Linear:
    """Each row of the input has a scale of its own, so that its result does not depend on the rest of the batch."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        whole, scales = _quantised(weight, MAX_WEIGHT)
        self._weight = torch.ops.onednn.qlinear_prepack(whole, None)
        self._scales, self._zeros, self._bias = scales[:, 0], torch.zeros(len(weight), dtype=torch.long), bias

    def __call__(self, values: Tensor) -> Tensor:
        whole, scales = _quantised(values, MAX_INPUT)
        unsigned = whole.view(torch.uint8).add_(ZERO)
        products = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, ZERO, self._weight, self._scales, self._zeros, None, 1.0, 0, values.dtype, "none", [], ""
        )
        return torch.addcmul(self._bias, products, scales.to(values.dtype), out=products)


def _quantised(rows: Tensor, largest: int) -> tuple[Tensor, Tensor]:
    """With each row's scale."""
    scales = rows.abs().amax(-1, keepdim=True).float().clamp_(min=1e-12).div_(largest)
    return rows.to(torch.float32, copy=True).div_(scales).round_().to(torch.int8), scales
