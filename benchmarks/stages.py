"""Each encoder's speed as a share of the device's limit, which is that of one large matrix product."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from fpkd.core.devices import Runtime


class Instant:
    """An encoder that takes no time."""

    def __init__(self, *_: object) -> None:
        pass

    def encode(self, inputs: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, list[float]]]:
        return ((key, [0.0]) for key, _ in inputs)


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - began


def limit(runtime: Runtime) -> float:
    """In GFLOP/s."""
    side = 2048 if runtime.device.type == "cpu" else 8192
    matrix = torch.randn(side, side, device=runtime.device).to(runtime.dtype)
    return 2 * side**3 / min(timed(lambda: matrix @ matrix) for _ in range(8)) / 1e9


def stage(encoder: Any, inputs: list[tuple[str, Any]]) -> tuple[float, float]:
    """The seconds and the GFLOP that a turn takes, padding included. Counting them also warms the encoder up."""
    attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu  # which torch leaves uncounted
    rules = {attention: lambda query, key, value, *_, **__: sdpa_flop_count(query, key, value)}
    encoder.model.requires_grad_(False)
    with FlopCounterMode(display=False, custom_mapping=rules) as counter:
        list(encoder.encode(inputs))
    return timed(lambda: list(encoder.encode(inputs))) / len(inputs), counter.get_total_flops() / len(inputs) / 1e9
