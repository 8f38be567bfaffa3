"""Finding a model's files, and telling which weights they are, without loading them."""

import inspect
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from fpkd.cache.memo import FileMemo
from fpkd.core.errors import BUGS, FpkdError, internal_error, require_choice
from fpkd.core.files import content_hash, digest
from fpkd.core.modalities import Layout
from fpkd.core.settings import import_class
from fpkd.core.turns import Input
from fpkd.pipeline.encoders import FAMILIES
from fpkd.pipeline.presets import ModelSettings

SETTINGS_FILES = ["*.json", "*.txt", "*.model"]
WEIGHT_FILES = ["model*.safetensors", "pytorch_model*.bin"]  # in order of preference
TOKENIZER_FILES = ["tokenizer.json", "vocab.json", "vocab.txt", "*.model"]
PREPROCESSOR_FILES = ["preprocessor_config.json", "processor_config.json"]

# Raise a number with any change of code that changes the values from that input, so that they are recomputed.
CODE_VERSIONS = {
    "text": {"preprocessing": 1},
    "audio": {"preprocessing": 2},
    "video": {"preprocessing": 1, "tracker": 2},
}


@dataclass(frozen=True)
class Checkpoint:
    input: Input
    name: str
    folder: Path
    family: str
    revision: str  # the hub's commit, or a hash of a local folder's content or of an own encoder's source file
    is_local: bool
    encoder: str  # the class that runs it, as `package.module:Class`
    layout: Layout | None = None  # of a user's own encoder, which has no pretrained model that we know of

    def error(self, reason: str) -> FpkdError:
        return _error(self.input, self.name, reason, f"Its files are in {self.folder}: replace any that is damaged")


def find_checkpoint(settings: ModelSettings, memo: FileMemo) -> Checkpoint:
    """Downloads the model only if it is not on this machine yet."""
    name, kind = settings.model, settings.input
    is_local = Path(name).is_absolute()
    if ":" in name and not is_local:
        return _own_encoder(settings)
    folder = Path(name) if is_local else _from_hub(settings)
    if missing := _missing_file(folder, kind):
        raise _error(kind, name, f"{folder} has no {missing}", "Save it with `save_pretrained`, processor and all")
    try:
        family = json.loads((folder / "config.json").read_bytes())["model_type"]
    except (ValueError, KeyError) as error:
        raise _error(kind, name, "its config.json gives no model_type", "Replace that file") from error
    if not (encoder := FAMILIES[kind].get(family) or FAMILIES[kind].get("*")):
        raise _error(kind, name, f"it is a {family} model", f"Use one of: {', '.join(FAMILIES[kind])}")

    revision = folder.name
    if is_local:
        revision = digest({file.name: memo.hash_of(file) for file in _files(folder, SETTINGS_FILES + WEIGHT_FILES)})
    return Checkpoint(kind, name, folder, family, revision, is_local, encoder)


def _own_encoder(settings: ModelSettings) -> Checkpoint:
    found = import_class(name := settings.model, "encoder")
    if not (isinstance(found, type) and hasattr(found, "encode")):
        raise FpkdError(f"The encoder {name} must be a class with an `encode` method.")
    layout: Any = getattr(found, "layout", "vector")
    require_choice(f"layout of {name}:", layout, get_args(Layout))
    source = Path(inspect.getfile(found)).resolve()
    return Checkpoint(settings.input, name, source.parent, "own", content_hash(source), False, name, layout)


def _from_hub(settings: ModelSettings) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    name, revision = settings.model, settings.revision
    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(config, str) and not _missing_file(Path(config).parent, settings.input):
            return Path(config).parent
        for weights in WEIGHT_FILES:
            patterns = [*SETTINGS_FILES, weights]
            folder = Path(snapshot_download(name, revision=revision, allow_patterns=patterns, ignore_patterns="*/*"))
            if _files(folder, [weights]):
                break
    except BUGS as error:
        raise internal_error(f"downloading {name}", error) from error
    except Exception as error:  # the hub's own errors, and those of whichever HTTP client it uses
        reason = f"it is not a folder, and the Hugging Face hub did not give it ({str(error).strip().splitlines()[0]})"
        advice = "Check the name. For an offline machine, run `fpkd extract --check` first on one that is online"
        raise _error(settings.input, name, reason, advice) from error
    return folder


def _missing_file(folder: Path, kind: Input) -> str | None:
    needs = (["config.json"], WEIGHT_FILES, TOKENIZER_FILES if kind == "text" else PREPROCESSOR_FILES)
    return next((" or ".join(patterns) for patterns in needs if not _files(folder, patterns)), None)


def _files(folder: Path, patterns: list[str]) -> list[Path]:
    return [file for pattern in patterns for file in folder.glob(pattern)]


def _error(kind: Input, name: str, reason: str, advice: str) -> FpkdError:
    return FpkdError(
        f"Can't load the {kind} encoder {name}: {reason}.\n{advice}.\n"
        "Or choose another model with --encoders, or leave its modality out with --modalities."
    )


def fingerprint(checkpoint: Checkpoint, settings: ModelSettings, precision: str) -> dict[str, Any]:
    """Everything but a turn's own input that decides its feature."""
    return {
        "modality": checkpoint.input,
        # A folder is known by its content alone, so it can be moved.
        "model": f"local {checkpoint.family}" if checkpoint.is_local else checkpoint.name,
        "revision": checkpoint.revision,
        "precision": precision,
        **settings.model_dump(exclude={"model", "revision", "prompt", "context"}),  # a turn's key holds its prompt
        **CODE_VERSIONS[checkpoint.input],
        **({"layout": checkpoint.layout, "measures": True} if checkpoint.layout else {}),
    }
