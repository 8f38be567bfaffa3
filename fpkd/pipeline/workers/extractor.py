"""Decoders and encoders, joined. Extraction and prediction both get their features here."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fpkd.core.devices import Runtime, choose_device, keep_within_quota, needing_memory
from fpkd.core.errors import FpkdError
from fpkd.core.features import Absent, Feature, if_finite, measured
from fpkd.core.garbage import lasting_objects
from fpkd.core.machine import spare_bytes, usable_cores
from fpkd.core.modalities import LAYOUTS, Modality
from fpkd.core.settings import import_class
from fpkd.core.turns import Clip
from fpkd.pipeline.encoders import Encoder
from fpkd.pipeline.encoders.checkpoints import Checkpoint
from fpkd.pipeline.encoders.prompts import Prompt
from fpkd.pipeline.presets import ModelSettings, VideoSettings
from fpkd.pipeline.workers.decoding import DecoderPool, Job, jobs_for

DECODER_BYTES = 300e6  # of a process that finds faces in 720p video
BYTES_AHEAD_A_DECODER = 128e6  # about 100 turns' faces, or half an hour of sound
SHARE_AHEAD = 1 / 8  # of the spare memory, at most, for each of sound and faces
SHARED_TURNS = 64  # decoded turns that are held while each of several encoders goes over them


@dataclass(frozen=True)
class Model:
    """All that it takes to load one modality's encoder."""

    checkpoint: Checkpoint
    settings: ModelSettings
    precision: str


class Extractor:
    """For modalities that share one decoding. It loads a model on first use, and keeps it and the decoders."""

    def __init__(self, models: dict[Modality, Model], device: str, decoders: DecoderPool | None = None) -> None:
        self.models = models
        self._encoders: dict[Modality, Encoder] = {}
        self._shapes: dict[Modality, tuple[int, ...]] = {}
        self._device = choose_device(device)
        self.decoders = decoders or decoders_beside(self._device)
        keep_within_quota()

    def encoder(self, modality: Modality) -> Encoder:
        if modality not in self._encoders:
            self._encoders[modality] = load_encoder(self.models[modality], self._device)
        return self._encoders[modality]

    def features(
        self, sources: Mapping[Modality, Mapping[str, Prompt | Clip]], watch: Callable[[str, Any], None] | None = None
    ) -> Generator[tuple[Modality, str, Feature | Absent], None, None]:
        """One result for each key of each modality, in no set order. `watch` is shown each decoded input."""
        every = {key: source for own in sources.values() for key, source in own.items()}
        failed: deque[tuple[Modality, str, Absent]] = deque()

        def usable(inputs: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
            for key, decoded in inputs:
                if isinstance(decoded, Absent):
                    failed.extend((modality, key, decoded) for modality in sources if key in sources[modality])
                    continue
                if watch:
                    watch(key, decoded)
                yield key, decoded

        with self._decoded(every) as decoded:  # the decoders work while the models load
            stream = usable(decoded)
            blocks = [stream] if len(sources) == 1 else iter(lambda: list(itertools.islice(stream, SHARED_TURNS)), [])
            for block in blocks:
                for modality, own in sources.items():
                    with needing_memory(self.models[modality].checkpoint.name):  # it may be a user's own encoder
                        for key, feature in self.encoder(modality).encode(item for item in block if item[0] in own):
                            yield modality, key, self._checked(modality, feature)
                            while failed:
                                yield failed.popleft()
        yield from failed

    def _decoded(self, sources: Mapping[str, Prompt | Clip]) -> contextlib.AbstractContextManager[Iterable[Any]]:
        jobs = decoding_jobs(self.models, sources)
        return self.decoders.decode(jobs) if jobs else contextlib.nullcontext(sources.items())

    def _checked(self, modality: Modality, feature: Feature) -> Feature | Absent:
        """A user's own encoder may give any array, or just a list."""
        checkpoint = self.models[modality].checkpoint
        if not checkpoint.layout:
            return if_finite(feature)
        given = feature if isinstance(feature, Feature) else Feature(feature)
        values = np.asarray(given.values, np.float32)
        first = self._shapes.setdefault(modality, values.shape)
        if values.shape != first or LAYOUTS.get(values.ndim) != checkpoint.layout:
            raise FpkdError(
                f"{checkpoint.name} gave the shape {list(values.shape)}, which does not fit its layout "
                f"({checkpoint.layout}) or differs from its first turn's ({list(first)})."
            )
        return measured(values, given.mask)


def decoders_beside(device: torch.device, sharers: int = 1) -> DecoderPool:
    """For one of so many devices that share this machine's cores and memory."""
    cores, spare = usable_cores() // sharers, max(0, spare_bytes()) / sharers
    size = max(1, min(decoding_cores(device, cores), int(spare / DECODER_BYTES)))
    return DecoderPool(size, min(size * BYTES_AHEAD_A_DECODER, SHARE_AHEAD * spare))


def decoding_cores(device: torch.device, cores: int) -> int:
    """On a CPU the encoder needs most of the cores. A GPU's mostly waits for the decoders."""
    return min(cores, torch.get_num_threads()) // 4 if device.type == "cpu" else cores


def decoding_jobs(models: Mapping[Modality, Model], sources: Mapping[str, Prompt | Clip]) -> list[Job]:
    """For models that share one decoding. Prompts need none."""
    if not (clips := {key: source for key, source in sources.items() if isinstance(source, Clip)}):
        return []
    settings = next(iter(models.values())).settings
    return jobs_for(clips, settings.frames if isinstance(settings, VideoSettings) else None)


@lasting_objects()
def load_encoder(model: Model, device: torch.device) -> Encoder:
    kind = import_class(model.checkpoint.encoder, "encoder")
    encoder: Encoder = kind(model.checkpoint, model.settings, Runtime(device, model.precision))
    return encoder
