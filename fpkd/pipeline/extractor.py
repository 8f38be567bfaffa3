"""One modality's decoders and encoder, joined. Extraction and prediction both get their features here."""

import functools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any

import torch

from fpkd.cache.features import Absent, Feature
from fpkd.cache.turn import Clip
from fpkd.devices import choose_device, usable_cores
from fpkd.pipeline.checkpoints import Checkpoint
from fpkd.pipeline.decoding import DecoderPool, jobs_for
from fpkd.pipeline.encoders.agreement import OnTrial
from fpkd.pipeline.presets import ModelSettings, VideoSettings
from fpkd.pipeline.prompts import Prompt

MAX_DECODERS = 16


class Extractor:
    """Loads its model on first use, and keeps it and its decoder processes for the next."""

    def __init__(
        self, checkpoint: Checkpoint, settings: ModelSettings, device: str, precision: str, cores: int | None = None
    ) -> None:
        self.checkpoint, self.settings, self._precision = checkpoint, settings, precision
        self._device = choose_device(device)
        self._may_try_mps = device == "auto" and self._device.type == "cpu" and torch.backends.mps.is_available()
        cores = cores or usable_cores()
        # On a CPU the encoder needs most of the cores. Beside a GPU, decoding is the slower side.
        processes = min(cores, torch.get_num_threads()) // 4 if self._device.type == "cpu" else cores - 1
        self.decoders = DecoderPool(max(1, min(processes, MAX_DECODERS)))

    @functools.cached_property
    def encoder(self) -> Any:
        encoder = self._load(self._device)
        return OnTrial(encoder, lambda: self._load(torch.device("mps"))) if self._may_try_mps else encoder

    def _load(self, device: torch.device) -> Any:
        from fpkd.pipeline.encoders.audio import AudioEncoder
        from fpkd.pipeline.encoders.face import FaceEncoder
        from fpkd.pipeline.encoders.loading import Runtime
        from fpkd.pipeline.encoders.text import TextEncoder

        encoders: dict[str, Any] = {"text": TextEncoder, "audio": AudioEncoder, "video": FaceEncoder}
        runtime = Runtime(device, self._precision)
        return encoders[self.checkpoint.modality](self.checkpoint, self.settings, runtime)

    def features(
        self, sources: Mapping[str, Prompt | Clip], watch: Callable[[str, Any], None] | None = None
    ) -> Generator[tuple[str, Feature | Absent], None, None]:
        """One result for each key, in no set order. `watch` is shown each input on its way to the encoder."""
        if self.checkpoint.modality == "text":
            yield from self.encoder.encode(sources.items())
            return
        failed: deque[tuple[str, Absent]] = deque()

        def usable(inputs: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
            for key, decoded in inputs:
                if isinstance(decoded, Absent):
                    failed.append((key, decoded))
                    continue
                if watch:
                    watch(key, decoded)
                yield key, decoded

        clips = {key: source for key, source in sources.items() if isinstance(source, Clip)}
        frames = self.settings.frames if isinstance(self.settings, VideoSettings) else None
        with self.decoders.decode(jobs_for(clips, frames)) as decoded:  # they work while the model loads
            for result in self.encoder.encode(usable(decoded)):
                yield result
                while failed:
                    yield failed.popleft()
        yield from failed
