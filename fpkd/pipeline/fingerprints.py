"""Everything but a turn's own input that decides its feature."""

from fpkd.cache.store import Fingerprint
from fpkd.pipeline.checkpoints import Checkpoint
from fpkd.pipeline.presets import ModelSettings

# Raise a number with any change of code that changes that modality's values, so that they are recomputed.
CODE_VERSIONS = {
    "text": {"preprocessing": 1},
    "audio": {"preprocessing": 2},
    "video": {"preprocessing": 1, "tracker": 2},
}


def fingerprint(checkpoint: Checkpoint, settings: ModelSettings, precision: str) -> Fingerprint:
    return {
        "modality": checkpoint.modality,
        # A folder is known by its content alone, so it can be moved.
        "model": f"local {checkpoint.family}" if checkpoint.is_local else checkpoint.name,
        "revision": checkpoint.revision,
        "precision": precision,
        **settings.model_dump(exclude={"model", "revision", "prompt", "context"}),  # a turn's key holds its prompt
        **CODE_VERSIONS[checkpoint.modality],
    }
