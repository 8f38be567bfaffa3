"""Finding a model's files, and telling which weights they are, without loading them."""

import contextlib
import inspect
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

from fpkd.cache.memo import FileMemo
from fpkd.core.errors import BUGS, FpkdError, internal_error, require_choice
from fpkd.core.files import content_hash, digest
from fpkd.core.modalities import Layout
from fpkd.core.settings import import_class
from fpkd.core.turns import Input
from fpkd.pipeline.encoders import FAMILIES, TEXT_FAMILIES
from fpkd.pipeline.encoders.families import CHAT_FILE, pooling_file, suited_settings
from fpkd.pipeline.encoders.templates import parse_template
from fpkd.pipeline.presets import PRESETS, ModelSettings, TextSettings

SETTINGS_FILES = ["*.json", "*.txt", "*.model"]
WEIGHT_FILES = ["model*.safetensors", "pytorch_model*.bin"]
# transformers loads the first of these that it finds. An index lists the files that hold the weights.
LOADED_FILES = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
]
TOKENIZER_FILES = ["tokenizer.json", "vocab.json", "vocab.txt", "*.model"]
PREPROCESSOR_FILES = ["preprocessor_config.json", "processor_config.json"]

PRESET_MODELS = {preset["text"]["model"] for preset in PRESETS.values()}
LARGE_BYTES = 6 * 10**9  # of weights: 3 billion in half precision

OFFLINE = "For an offline machine, run `fpkd extract --check` first on one that is online"

S = TypeVar("S", bound=ModelSettings)
Role = Input | Literal["transcriber"]

# Raise a number with any change of code that changes the values from that input, so that they are recomputed.
# Runs made under another `decoding` still predict: it changes what is read from a file, not what the features mean.
CODE_VERSIONS = {
    "text": {"preprocessing": 1},
    "audio": {"preprocessing": 2, "decoding": 3},
    "video": {"preprocessing": 1, "tracker": 2, "decoding": 2},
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
    is_transcriber: bool = False
    defaults: dict[str, Any] = field(default_factory=dict, hash=False)  # its family's, for settings that were not set

    def suited(self, settings: S) -> S:
        return settings.model_copy(update=self.defaults)

    @property
    def is_large(self) -> bool:
        """Whether it is a text model that should never be widened to float32 unasked."""
        files = _weights(self.folder) if self.input == "text" and not self.layout else []
        return sum((self.folder / name).stat().st_size for name in files) > LARGE_BYTES

    def error(self, reason: str, advice: str | None = None) -> FpkdError:
        advice = advice or f"Its files are in {self.folder}: replace any that is damaged"
        return _error("transcriber" if self.is_transcriber else self.input, self.name, reason, advice)


def find_checkpoint(settings: ModelSettings, memo: FileMemo, *, is_transcriber: bool = False) -> Checkpoint:
    """Downloads only what this machine lacks. A transcriber needs more of Whisper's files than an encoder does."""
    name, kind = settings.model, settings.input
    role: Role = "transcriber" if is_transcriber else kind
    is_local = Path(name).is_absolute()
    if ":" in name and not is_local:
        return _own_encoder(settings)
    folder = Path(name) if is_local else _from_hub(name, settings.revision, role)
    if missing := _missing_file(folder, role):
        advice = "Save it with `save_pretrained`, processor and all"
        if not is_local:
            advice = f"The Hugging Face hub can't be reached, or lacks it too. {OFFLINE}"
        raise _error(role, name, f"{folder} has no {missing}", advice)
    try:
        family = json.loads((folder / "config.json").read_bytes())["model_type"]
    except (ValueError, KeyError) as error:
        raise _error(role, name, "its config.json gives no model_type", "Replace that file") from error
    if not (encoder := FAMILIES[kind].get(family) or FAMILIES[kind].get("*")):
        raise _error(role, name, f"it is a {family} model", f"Use one of: {', '.join(FAMILIES[kind])}")

    defaults = {}
    if isinstance(settings, TextSettings):
        try:
            if not (is_local or settings.names_its_prompt or name in PRESET_MODELS):
                _fetch_family_files(name, folder)
            defaults = suited_settings(settings, folder)
        except ValueError as error:
            raise _error(role, name, str(error), "Mend that, in the encoders file or in the model's folder") from error
        encoder = TEXT_FAMILIES.get(defaults.get("family") or settings.family or "", encoder)

    revision = folder.name
    if is_local:
        files = {*_files(folder, SETTINGS_FILES + WEIGHT_FILES), *(folder / file for file in _weights(folder))}
        revision = digest({file.name: memo.hash_of(file) for file in files})
    return Checkpoint(kind, name, folder, family, revision, is_local, encoder, None, is_transcriber, defaults)


def _own_encoder(settings: ModelSettings) -> Checkpoint:
    found = import_class(name := settings.model, "encoder")
    if not (isinstance(found, type) and hasattr(found, "encode")):
        raise FpkdError(f"The encoder {name} must be a class with an `encode` method.")
    layout: Any = getattr(found, "layout", "vector")
    require_choice(f"layout of {name}:", layout, get_args(Layout))
    source = Path(inspect.getfile(found)).resolve()
    return Checkpoint(settings.input, name, source.parent, "own", content_hash(source), False, name, layout)


def _from_hub(name: str, revision: str | None, role: Role) -> Path:
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import GatedRepoError

    missing = None
    try:
        if isinstance(config := try_to_load_from_cache(name, "config.json", revision=revision), str):
            if not (missing := _missing_file(folder := Path(config).parent, role)):
                return folder
            revision = folder.name  # features may have come from this commit, and the hub may have a later one
        return _download(name, revision)
    except BUGS as error:
        raise internal_error(f"downloading {name}", error) from error
    except Exception as error:  # the hub's own errors, and those of whichever HTTP client it uses
        if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
            advice = (
                f"Ask for access at https://huggingface.co/{name}. Once it is granted, run `hf auth login` with that "
                "account, or set HF_TOKEN to a token of it that may read gated models"
            )
            raise _error(role, name, "it is gated, and this machine has no access to it", advice) from error
        first_line = str(error).strip().partition("\n")[0]
        refusal = f"the Hugging Face hub did not give it ({first_line})"
        if missing:
            reason, advice = f"{folder} has no {missing}, and {refusal}", "The same command resumes the download"
        else:
            reason = f"it is not a folder, and {refusal}"
            advice = "Check the name. If the download broke off, the same command resumes it"
        raise _error(role, name, reason, f"{advice}. {OFFLINE}") from error


def _download(name: str, revision: str | None) -> Path:
    """One set of weights, of the several that a model may have. They come last, so a model that has them is whole."""
    folder = _fetch(name, [*SETTINGS_FILES, CHAT_FILE], revision)
    for loaded in LOADED_FILES:
        if not _missing_weights(folder):
            break
        _fetch(name, _shards(folder / loaded) or [loaded], folder.name)
    return folder


def _fetch(name: str, files: list[str], commit: str | None, ignored: str | None = "*/*") -> Path:
    from huggingface_hub import snapshot_download

    patterns = ["config.json", *files]  # the library warns when nothing matches
    return Path(snapshot_download(name, revision=commit, allow_patterns=patterns, ignore_patterns=ignored))


def _fetch_family_files(name: str, folder: Path) -> None:
    """Another program may have downloaded the model without them. Offline, the files that are here decide."""
    from huggingface_hub.utils.tqdm import disable_progress_bars

    files = ["modules.json", "sentence_bert_config.json", "*Pooling/config.json", CHAT_FILE]
    if not ((file := pooling_file(folder)) and (folder / file).exists()):
        with contextlib.suppress(Exception), disable_progress_bars():  # as in `_from_hub`
            _fetch(name, files, folder.name, ignored=None)


def _missing_file(folder: Path, role: Role) -> str | None:
    needs = [["config.json"]]
    if role != "text":
        needs.append(PREPROCESSOR_FILES)
    if role == "transcriber":
        needs.append(["generation_config.json"])
    if role in ("text", "transcriber"):  # without these, transformers makes an empty tokenizer and says nothing
        needs.append(TOKENIZER_FILES)
        if [file.name for file in _files(folder, TOKENIZER_FILES)] == ["vocab.json"]:
            needs.append(["merges.txt"])
    missing = (" or ".join(patterns) for patterns in needs if not _files(folder, patterns))
    return next(missing, None) or _missing_weights(folder)


def _missing_weights(folder: Path) -> str | None:
    if not (weights := _weights(folder)):
        return "model.safetensors or pytorch_model.bin, nor a readable index of their parts"
    return next((name for name in weights if not (folder / name).exists()), None)


def _weights(folder: Path) -> list[str]:
    """The names of the files that transformers would take the weights from."""
    if loaded := _files(folder, LOADED_FILES):
        return _shards(loaded[0]) if loaded[0].suffix == ".json" else [loaded[0].name]
    return []


def _shards(index: Path) -> list[str]:
    """None where the file is missing, damaged or no index."""
    if index.suffix == ".json":
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            return sorted(set(map(str, json.loads(index.read_bytes())["weight_map"].values())))
    return []


def _files(folder: Path, patterns: list[str]) -> list[Path]:
    return [file for pattern in patterns for file in folder.glob(pattern) if file.exists()]  # a link may dangle


def _error(role: Role, name: str, reason: str, advice: str) -> FpkdError:
    if role == "transcriber":
        return FpkdError(
            f"Can't load the transcriber {name}: {reason}.\n{advice}.\nOr choose another Whisper with --transcriber."
        )
    return FpkdError(
        f"Can't load the {role} encoder {name}: {reason}.\n{advice}.\n"
        "Or choose another model with --encoders, or leave its modality out with --modalities."
    )


def fingerprint(checkpoint: Checkpoint, settings: ModelSettings, precision: str) -> dict[str, Any]:
    """Everything but a turn's own input that decides its feature."""
    settings = checkpoint.suited(settings)
    own = settings.model_dump(exclude={"model", "revision", "prompt", "context", "names", "chat", "family"})
    if isinstance(settings, TextSettings):  # a turn's key holds the words of its prompt, and this what lies between
        own |= _framing(checkpoint, settings)
    return {
        "modality": checkpoint.input,
        # A folder is known by its content alone, so it can be moved.
        "model": f"local {checkpoint.family}" if checkpoint.is_local else checkpoint.name,
        "revision": checkpoint.revision,
        "precision": precision,
        **own,
        **CODE_VERSIONS[checkpoint.input],
        **({"layout": checkpoint.layout, "measures": True} if checkpoint.layout else {}),
    }


def _framing(checkpoint: Checkpoint, settings: TextSettings) -> dict[str, Any]:
    if settings.family != "causal":
        return {} if settings.family in (None, "masked") else {"family": settings.family}
    file = checkpoint.folder / CHAT_FILE  # no part of a folder's revision
    return {
        "family": settings.family,
        "chat": settings.chat,
        "chat_template": content_hash(file) if settings.chat and file.exists() else None,
        "answer": "answer" in parse_template(settings.prompt).fields,
    }
