"""Running one modality's encoder over what the cache lacks."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from fpkd.cache.features import Absent
from fpkd.cache.store import ShardWriter
from fpkd.cache.turn import Clip
from fpkd.devices import choose_device
from fpkd.pipeline.decoding import Decoders, Job
from fpkd.pipeline.plan import Plan
from fpkd.pipeline.presets import VideoSettings
from fpkd.pipeline.prompts import Prompt
from fpkd.reporter import Reporter

MAX_DECODERS = 16


def compute(plan: Plan, device_name: str, reporter: Reporter) -> dict[str, Absent]:
    """Fills the plan's store. Returns the failures that may pass, which are tried again next time."""
    todo = plan.todo
    failures: dict[str, Absent] = {}
    with contextlib.ExitStack() as stack:
        # The decoders start first, and work while the model loads.
        inputs: Iterable[tuple[str, Any]] = stack.enter_context(_inputs(plan, todo, device_name))
        encoder = load_encoder(plan, device_name)
        writer = stack.enter_context(ShardWriter(plan.store))
        bar = stack.enter_context(reporter.progress(plan.checkpoint.modality, len(todo)))

        def usable() -> Iterator[tuple[str, Any]]:
            for key, decoded in inputs:
                if not isinstance(decoded, Absent):
                    yield key, decoded
                    continue
                if decoded.cause.is_lasting:
                    writer.add(key, decoded)
                else:
                    failures[key] = decoded
                bar.update()

        for key, feature in encoder.encode(usable()):
            writer.add(key, feature)
            bar.update()
    return failures


def _inputs(plan: Plan, todo: dict[str, Prompt | Clip], device_name: str) -> contextlib.AbstractContextManager[Any]:
    if plan.checkpoint.modality == "text":
        return contextlib.nullcontext(todo.items())

    by_file: dict[str, dict[str, Clip]] = defaultdict(dict)
    for key, source in todo.items():
        if isinstance(source, Clip):
            by_file[source.path][key] = source
    frames = plan.settings.frames if isinstance(plan.settings, VideoSettings) else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # On a CPU the encoder needs most of the cores. Beside a GPU, decoding is the slower side.
    processes = cores // 4 if choose_device(device_name).type == "cpu" else cores - 1
    return Decoders([Job(path, clips, frames) for path, clips in by_file.items()], min(max(processes, 1), MAX_DECODERS))


def load_encoder(plan: Plan, device_name: str) -> Any:
    from fpkd.pipeline.encoders.audio import AudioEncoder
    from fpkd.pipeline.encoders.face import FaceEncoder
    from fpkd.pipeline.encoders.loading import Runtime
    from fpkd.pipeline.encoders.text import TextEncoder

    encoders: dict[str, Any] = {"text": TextEncoder, "audio": AudioEncoder, "video": FaceEncoder}
    runtime = Runtime(choose_device(device_name), plan.store.fingerprint["precision"])
    return encoders[plan.checkpoint.modality](plan.checkpoint, plan.settings, runtime)
