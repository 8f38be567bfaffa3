"""The run folder: everything needed to check, repeat or use a fit. Nothing in it is pickled."""

import contextlib
import itertools
import json
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from fpkd.cache.files import write_json
from fpkd.cache.index import Index, plain_name
from fpkd.cache.refits import SEEN_DIGITS
from fpkd.errors import FpkdError
from fpkd.heads.models import head_class
from fpkd.heads.scaling import Scaler
from fpkd.heads.settings import FitSettings, write_settings
from fpkd.heads.training import Trained
from fpkd.versions import library_versions

RUNS = Path("runs")
FORMAT_VERSION = 1
LIBRARIES = ("fpkd", "torch", "numpy", "h5py", "safetensors")
CLAIM = ".unfinished"


def free_name(parent: Path, stem: str) -> Path:
    names = (parent / f"{plain_name(stem)}-{number:03}" for number in itertools.count(1))
    return next(path for path in names if not path.exists())


@contextlib.contextmanager
def new_run(out: str | Path | None, stem: str) -> Iterator[Path]:
    """Claims `out`, or else the first free `runs/<stem>-<number>`. Work that fails leaves no weights behind."""
    while True:
        folder = Path(out).expanduser() if out else free_name(RUNS, stem)
        if out and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise FpkdError(f"{out} already exists, and a run never overwrites anything. Give --out a new folder.")
        folder.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):  # another process was quicker
            (folder / CLAIM).touch(exist_ok=False)
            break
    try:
        yield folder
    except BaseException:
        shutil.rmtree(folder / "weights", ignore_errors=True)
        raise
    finally:
        (folder / CLAIM).unlink()
        with contextlib.suppress(OSError):  # unless it is empty
            folder.rmdir()


def save_head(run: Path, fold: int, seed: int, trained: Trained) -> dict[str, Any]:
    """Returns what the run's record needs for loading it."""
    name = f"weights/fold{fold}-seed{seed}.safetensors"
    # Copies, because a user's head may tie weights or hold them as views.
    tensors = {f"head.{key}": value.cpu().contiguous().clone() for key, value in trained.head.state_dict().items()}
    for modality, scaler in trained.scalers.items():
        tensors |= {f"scaler.{modality}.{part}": value for part, value in scaler._asdict().items()}
    (run / "weights").mkdir(exist_ok=True)
    (run / name).write_bytes(save(tensors))  # the library's own files can be read by their owner alone
    return {"fold": fold, "seed": seed, "weights": name, "classes": trained.classes, "temperature": trained.temperature}


def write_metrics(run: Path, result: Any) -> None:
    write_json(run / "metrics.json", {name: v for name, v in asdict(result).items() if not isinstance(v, Path)})


def write_record(run: Path, settings: FitSettings, record: Mapping[str, Any]) -> None:
    """`run.json` comes last, and so marks a run as finished."""
    write_settings(run / "settings.toml", settings)
    header = {"format": FORMAT_VERSION, "versions": library_versions(*LIBRARIES), "threads": torch.get_num_threads()}
    write_json(run / "run.json", {**header, "settings": settings.model_dump(), **record})


def turn_identities(index: Index) -> list[str]:
    """Tells a turn by its content in any extraction: the key of its sound, or else of its face, or else its prompt."""
    columns = [index.columns[modality].keys for modality in ("audio", "video", "text") if modality in index.columns]
    return [next(filter(None, keys), "")[:SEEN_DIGITS] for keys in zip(*columns, strict=True)]


@dataclass(frozen=True)
class Run:
    folder: Path
    record: dict[str, Any]
    settings: FitSettings

    def load(self, entry: Mapping[str, Any]) -> Trained:
        """One of `record["heads"]`."""
        try:
            tensors = load_file(self.folder / entry["weights"])
            scalers = {
                modality: Scaler(*(tensors.pop(f"scaler.{modality}.{part}") for part in Scaler._fields))
                for modality in self.settings.modalities or ()
            }
            shapes = {modality: tuple(scaler.mean.shape) for modality, scaler in scalers.items()}
            with torch.random.fork_rng([]):
                head = head_class(self.settings.head)(shapes, len(entry["classes"]), self.settings)
            head.load_state_dict({key.removeprefix("head."): value for key, value in tensors.items()})
        except (SafetensorError, RuntimeError) as error:
            raise FpkdError(f"Can't load {self.folder / entry['weights']}: {error}") from error
        return Trained(head.eval(), scalers, entry["classes"], entry["temperature"])


def open_run(folder: str | Path) -> Run:
    folder = Path(folder).expanduser()
    if not (folder / "run.json").is_file():
        inside = sorted(str(path.parent) for path in folder.glob("*/run.json"))
        advice = f"Choose one inside it: {', '.join(inside[-5:])}" if inside else "Give a folder that `fpkd fit` wrote"
        raise FpkdError(f"{folder} is not a finished run. {advice}.")
    try:
        record = json.loads((folder / "run.json").read_bytes())
    except (OSError, ValueError) as error:
        raise FpkdError(f"{folder} is not a finished run: {error}") from error
    if record["format"] > FORMAT_VERSION:
        raise FpkdError(f"The run {folder} has format {record['format']}, which needs a newer release of fpkd.")
    return Run(folder, record, FitSettings.checked(record["settings"], str(folder / "run.json")))
