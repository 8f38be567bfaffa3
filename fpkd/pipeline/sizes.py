"""Whether the features to come will fit on the disk."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path

from fpkd.errors import FpkdError
from fpkd.pipeline.plan import Plan
from fpkd.pipeline.presets import AudioSettings, TextSettings, VideoSettings

BYTES_A_VALUE = 2  # float16
BYTES_A_TURN = 600  # its key, checksums and line in the index


def require_space(plans: Iterable[Plan], folder: Path) -> tuple[int, int]:
    """The bytes needed and the bytes free."""
    needed = sum(len(plan.todo) * (BYTES_A_VALUE * _values_a_turn(plan) + BYTES_A_TURN) for plan in plans)
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise FpkdError(
            f"The features need about {needed / 1e6:,.0f} MB, and {folder} has {free / 1e6:,.0f} MB free. "
            "Make room, or choose another disk with --cache."
        )
    return needed, free


def _values_a_turn(plan: Plan) -> int:
    config = json.loads((plan.checkpoint.folder / "config.json").read_bytes())
    config = config.get("vision_config", config)
    width: int = next((config[name] for name in ("hidden_size", "d_model", "dim") if name in config), 768)
    depth: int = config.get("encoder_layers") or config.get("num_hidden_layers", 12)
    match plan.settings:
        case TextSettings(layers=layers, pooling=pooling):
            return width * (len(layers) if layers else 4) * (2 if pooling == "both" else 1)
        case AudioSettings(layers=layers):
            return width * (len(layers) if layers else depth + 1)
    assert isinstance(plan.settings, VideoSettings)
    return width * plan.settings.frames * plan.settings.grid**2
