"""Running one modality's encoder over what the cache lacks."""

import contextlib
from typing import Any

from fpkd.cache.features import Absent
from fpkd.cache.store import ShardWriter
from fpkd.pipeline.extractor import Extractor
from fpkd.pipeline.plan import Plan
from fpkd.reporter import Reporter


def compute(plan: Plan, device_name: str, reporter: Reporter) -> dict[str, Absent]:
    """Fills the plan's store. Returns the failures that may pass, which are tried again next time."""
    todo = dict(plan.todo)
    failures: dict[str, Absent] = {}
    extractor = Extractor(plan.checkpoint, plan.settings, device_name, plan.store.fingerprint["precision"])
    with (
        contextlib.closing(extractor.decoders),
        ShardWriter(plan.store) as writer,
        contextlib.closing(extractor.features(todo)) as results,
        reporter.progress(plan.checkpoint.modality, len(todo)) as bar,
    ):
        for key, result in results:
            if isinstance(result, Absent) and not result.cause.is_lasting:
                failures[key] = result
            else:
                writer.add(key, result)
            bar.update()
    return failures


def load_encoder(plan: Plan, device_name: str) -> Any:
    return Extractor(plan.checkpoint, plan.settings, device_name, plan.store.fingerprint["precision"]).encoder
