"""Emotion recognition in conversation from words, voice and face."""

import importlib
from typing import TYPE_CHECKING, Any

from fpkd.errors import FpkdError

if TYPE_CHECKING:
    from fpkd.cache.reading import cache_info, open_cache
    from fpkd.heads.fit import fit
    from fpkd.pipeline.extract import extract
    from fpkd.synthetic.demo import demo

__all__ = ["FpkdError", "cache_info", "demo", "extract", "fit", "open_cache"]

# Imported on first use, so that neither stage pays for the other's libraries.
_HOMES = {
    "cache_info": "fpkd.cache.reading",
    "demo": "fpkd.synthetic.demo",
    "extract": "fpkd.pipeline.extract",
    "fit": "fpkd.heads.fit",
    "open_cache": "fpkd.cache.reading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fpkd' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
