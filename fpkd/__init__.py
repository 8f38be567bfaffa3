"""Emotion recognition in conversation from words, voice and face."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from fpkd.core.errors import FpkdError
from fpkd.core.garbage import lasting_objects

if TYPE_CHECKING:
    from fpkd.cache.export import cache_export
    from fpkd.cache.maintenance.prune import cache_prune
    from fpkd.cache.maintenance.verify import cache_verify
    from fpkd.cache.reading import cache_info, open_cache
    from fpkd.heads.experiments.ablate import ablate
    from fpkd.heads.experiments.compare import compare
    from fpkd.heads.experiments.evaluate import evaluate
    from fpkd.heads.experiments.runs import runs
    from fpkd.heads.experiments.sweep import sweep
    from fpkd.heads.fit import fit
    from fpkd.heads.forget import cache_forget
    from fpkd.pipeline.extract import extract
    from fpkd.predictor import Predictor, predict
    from fpkd.reports.faces import faces
    from fpkd.reports.run import report
    from fpkd.synthetic.demo import demo

__all__ = [
    "FpkdError",
    "Predictor",
    "ablate",
    "cache_export",
    "cache_forget",
    "cache_info",
    "cache_prune",
    "cache_verify",
    "compare",
    "demo",
    "evaluate",
    "extract",
    "faces",
    "fit",
    "open_cache",
    "predict",
    "report",
    "runs",
    "sweep",
]

# Imported on first use, so that neither stage pays for the other's libraries.
_HOMES = {
    "ablate": "fpkd.heads.experiments.ablate",
    "cache_export": "fpkd.cache.export",
    "cache_forget": "fpkd.heads.forget",
    "cache_info": "fpkd.cache.reading",
    "cache_prune": "fpkd.cache.maintenance.prune",
    "cache_verify": "fpkd.cache.maintenance.verify",
    "compare": "fpkd.heads.experiments.compare",
    "demo": "fpkd.synthetic.demo",
    "evaluate": "fpkd.heads.experiments.evaluate",
    "extract": "fpkd.pipeline.extract",
    "faces": "fpkd.reports.faces",
    "fit": "fpkd.heads.fit",
    "Predictor": "fpkd.predictor",
    "open_cache": "fpkd.cache.reading",
    "predict": "fpkd.predictor",
    "report": "fpkd.reports.run",
    "runs": "fpkd.heads.experiments.runs",
    "sweep": "fpkd.heads.experiments.sweep",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fpkd' has no attribute {name!r}")
    if _HOMES[name] not in sys.modules:
        with lasting_objects():
            importlib.import_module(_HOMES[name])
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
