"""One trained head with its scalers: its weights as a file, and its outputs for a batch."""

import functools
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from fpkd.core.errors import FpkdError
from fpkd.core.features import FeatureSource
from fpkd.core.modalities import Modality, Origin
from fpkd.core.turns import INPUTS, Indices
from fpkd.heads.data.batches import Batch, Reader
from fpkd.heads.data.scaling import Scaler, all_absent, standardised
from fpkd.heads.models import head_class
from fpkd.heads.models.interface import Output, Shape, Shapes, checked_output
from fpkd.heads.record import HeadRecord, Record
from fpkd.heads.tasks.task import Outputs, Task

MAX_RECORDED = 64  # numbers; a larger result of `after_training` is in the weights alone


@dataclass
class TrainedHead:
    record: HeadRecord
    module: nn.Module
    scalers: dict[Modality, Scaler]
    tuned: dict[str, torch.Tensor] = field(default_factory=dict)

    @classmethod
    def load(
        cls, path: Path, record: HeadRecord, run: Record, bases: Mapping[Modality, torch.Tensor], device: torch.device
    ) -> Self:
        try:
            tensors = load_file(path)
            scalers = {
                m: Scaler(tensors.pop(f"scaler.{m}.mean"), tensors.pop(f"scaler.{m}.scale"), bases.get(m))
                for m in run.features
            }
            slots = [INPUTS] if (run.format, run.settings.head) == (1, "fpkd") else []
            with torch.random.fork_rng([]):
                module = head_class(run.settings.head)(
                    shapes_of(scalers, run.features), len(record.classes), run.settings.with_head_defaults(), *slots
                )
            module.load_state_dict({key.removeprefix("head."): value for key, value in tensors.items()})
        except (SafetensorError, RuntimeError) as error:
            raise FpkdError(f"Can't load {path}: {error}") from error
        return cls(record, module.to(device), scalers)

    def to_bytes(self) -> bytes:
        # Copies, because a user's head may tie weights or hold them as views.
        tensors = {f"head.{key}": value.cpu().contiguous().clone() for key, value in self.module.state_dict().items()}
        for modality, scaler in self.scalers.items():
            tensors |= {f"scaler.{modality}.mean": scaler.mean, f"scaler.{modality}.scale": scaler.scale}
        return save(tensors)

    def bases_to_bytes(self) -> bytes:
        """They are large, and are stored once for all of a fold's heads."""
        return save({m: scaler.basis.half() for m, scaler in self.scalers.items() if scaler.basis is not None})

    def tune(self, state: Mapping[str, torch.Tensor]) -> None:
        """Sets those parameters and buffers."""
        self.tuned = {name: value.detach().clone() for name, value in state.items()}
        if unknown := self.module.load_state_dict(self.tuned, strict=False).unexpected_keys:
            raise FpkdError(f"after_training returned {unknown[0]!r}, which is no parameter or buffer of the head.")
        self.record.tuned = {
            name: v.cpu().double().round(decimals=4).tolist() for name, v in state.items() if v.numel() <= MAX_RECORDED
        }

    @torch.no_grad()
    def output(self, batch: Batch) -> Output:
        return checked_output(self.module, self.module.eval()(batch), batch, len(self.record.classes))

    def calibrated(self, logits: torch.Tensor, task: Task) -> Outputs:
        known = np.array([task.names.index(name) for name in self.record.classes])
        return task.outputs(logits.float().cpu() / self.record.temperature, known, self.record.calibration)

    def readers(
        self, origins: Mapping[Modality, Origin], source: FeatureSource, hidden: Container[Modality]
    ) -> dict[Modality, Reader]:
        """Each modality of `source`, as this head was trained to see it."""

        def read(modality: Modality, turns: Indices) -> tuple[torch.Tensor, torch.Tensor]:
            origin, scaler = origins[modality], self.scalers[modality]
            features = None if modality in hidden else source.read(modality, turns)
            return standardised(origin, scaler, features) if features else all_absent(origin, scaler, len(turns))

        return {modality: functools.partial(read, modality) for modality in self.scalers}


def shapes_of(scalers: Mapping[Modality, Scaler], origins: Mapping[Modality, Origin]) -> Shapes:
    return {m: Shape.of(own.shape(origins[m].layout), origins[m], own.mean.numel()) for m, own in scalers.items()}


def load_bases(path: Path) -> dict[Modality, torch.Tensor]:
    try:
        return {modality: basis.float() for modality, basis in load_file(path).items()}
    except (SafetensorError, OSError) as error:
        raise FpkdError(f"Can't load {path}: {error}") from error
