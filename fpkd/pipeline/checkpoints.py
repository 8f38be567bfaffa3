"""Finding a model's files, and telling which weights they are, without loading them."""

import json
from dataclasses import dataclass
from pathlib import Path

from fpkd.cache.features import digest
from fpkd.cache.memo import FileMemo
from fpkd.cache.turn import Modality
from fpkd.errors import BUGS, FpkdError, internal_error
from fpkd.pipeline.presets import ModelSettings

SETTINGS_FILES = ["*.json", "*.txt", "*.model"]
WEIGHT_FILES = ["model*.safetensors", "pytorch_model*.bin"]  # in order of preference
TOKENIZER_FILES = ["tokenizer.json", "vocab.json", "vocab.txt", "*.model"]
PREPROCESSOR_FILES = ["preprocessor_config.json", "processor_config.json"]

# By `model_type`. Any model whose tokenizer has a mask token serves for text.
FAMILIES = {
    "audio": ("whisper", "wav2vec2", "data2vec-audio", "hubert", "wavlm"),
    "video": ("dinov2", "dinov2_with_registers", "vit", "clip", "clip_vision_model", "timesformer"),
}


@dataclass(frozen=True)
class Checkpoint:
    modality: Modality
    name: str
    folder: Path
    family: str
    revision: str  # the hub's commit, or a hash of a local folder's content
    is_local: bool

    def error(self, reason: str) -> FpkdError:
        return _error(self.modality, self.name, reason, f"Its files are in {self.folder}: replace any that is damaged")


def find_checkpoint(modality: Modality, settings: ModelSettings, memo: FileMemo) -> Checkpoint:
    """Downloads the model only if it is not on this machine yet."""
    name = settings.model
    is_local = Path(name).is_absolute()
    folder = Path(name) if is_local else _from_hub(modality, settings)
    if lacking := _lacking(folder, modality):
        raise _error(modality, name, f"{folder} has no {lacking}", "Save it with `save_pretrained`, processor and all")
    try:
        family = json.loads((folder / "config.json").read_bytes())["model_type"]
    except (ValueError, KeyError) as error:
        raise _error(modality, name, "its config.json gives no model_type", "Replace that file") from error
    if family not in FAMILIES.get(modality, (family,)):
        raise _error(modality, name, f"it is a {family} model", f"Use one of: {', '.join(FAMILIES[modality])}")

    revision = folder.name
    if is_local:
        revision = digest({file.name: memo.hash_of(file) for file in _files(folder, SETTINGS_FILES + WEIGHT_FILES)})
    return Checkpoint(modality, name, folder, family, revision, is_local)


def _from_hub(modality: Modality, settings: ModelSettings) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    name, revision = settings.model, settings.revision
    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(config, str) and not _lacking(Path(config).parent, modality):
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
        raise _error(modality, name, reason, advice) from error
    return folder


def _lacking(folder: Path, modality: Modality) -> str | None:
    needs = (["config.json"], WEIGHT_FILES, TOKENIZER_FILES if modality == "text" else PREPROCESSOR_FILES)
    return next((" or ".join(patterns) for patterns in needs if not _files(folder, patterns)), None)


def _files(folder: Path, patterns: list[str]) -> list[Path]:
    return [file for pattern in patterns for file in folder.glob(pattern)]


def _error(modality: Modality, name: str, reason: str, advice: str) -> FpkdError:
    return FpkdError(
        f"Can't load the {modality} encoder {name}: {reason}.\n{advice}.\n"
        f"Or choose another model with --encoders, or leave {modality} out with --modalities."
    )
