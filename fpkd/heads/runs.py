"""The run folder: everything needed to check, repeat or use a fit. Nothing in it is pickled."""

import contextlib
import itertools
import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file

from fpkd.cache.files import write_json
from fpkd.cache.turn import Modality
from fpkd.errors import FpkdError
from fpkd.heads.models import HEADS, Head
from fpkd.heads.scaling import Scaler
from fpkd.heads.settings import FitSettings
from fpkd.versions import library_versions

RUNS = Path("runs")
FORMAT_VERSION = 1
LIBRARIES = ("fpkd", "torch", "numpy", "h5py", "safetensors")


class SavedHead(NamedTuple):
    head: Head
    scalers: dict[Modality, Scaler]
    classes: list[str]  # those that its training turns had, in the order of its outputs


def free_name(parent: Path, stem: str) -> Path:
    return next(path for number in itertools.count(1) if not (path := parent / f"{stem}-{number:03}").exists())


@contextlib.contextmanager
def new_run(out: str | Path | None, stem: str) -> Iterator[Path]:
    """Claims `out`, or else the first free `runs/<stem>-<number>`. A fit that fails leaves nothing behind."""
    while True:
        folder = Path(out).expanduser() if out else free_name(RUNS, stem)
        existed = folder.exists()
        if out and existed and (not folder.is_dir() or any(folder.iterdir())):
            raise FpkdError(f"{out} already exists, and a run never overwrites anything. Give --out a new folder.")
        folder.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):  # another fit was quicker
            (folder / "weights").mkdir()
            break
    try:
        yield folder
    except BaseException:
        shutil.rmtree(folder / "weights" if existed else folder)
        raise


def save_head(run: Path, fold: int, seed: int, saved: SavedHead) -> str:
    """Returns the file's name within the run."""
    name = f"weights/fold{fold}-seed{seed}.safetensors"
    tensors = {f"head.{key}": value.cpu() for key, value in saved.head.state_dict().items()}
    for modality, scaler in saved.scalers.items():
        tensors |= {f"scaler.{modality}.{part}": value for part, value in scaler._asdict().items()}
    save_file(tensors, run / name)
    return name


def write_record(run: Path, settings: FitSettings, record: Mapping[str, Any]) -> None:
    """`run.json` comes last, and so marks a run as finished."""
    chosen = settings.model_dump(exclude_none=True)
    lines = (f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in chosen.items())
    (run / "settings.toml").write_text("".join(lines), encoding="utf-8")
    header = {"format": FORMAT_VERSION, "versions": library_versions(*LIBRARIES), "threads": torch.get_num_threads()}
    write_json(run / "run.json", {**header, "settings": settings.model_dump(), **record})


def load_heads(run: Path) -> list[SavedHead]:
    """Every head of a finished run, in the order of its record."""
    record = json.loads((run / "run.json").read_bytes())
    if record["format"] > FORMAT_VERSION:
        raise FpkdError(f"The run {run} has format {record['format']}, which needs a newer release of fpkd.")
    settings = FitSettings.checked(record["settings"], str(run / "run.json"))
    heads = []
    for entry in record["heads"]:
        tensors = load_file(run / entry["weights"])
        scalers = {
            modality: Scaler(*(tensors.pop(f"scaler.{modality}.{part}") for part in Scaler._fields))
            for modality in settings.modalities or ()
        }
        head = HEADS[settings.head]({m: s.mean.shape for m, s in scalers.items()}, len(entry["classes"]), settings)
        head.load_state_dict({key.removeprefix("head."): value for key, value in tensors.items()})
        heads.append(SavedHead(head.eval(), scalers, entry["classes"]))
    return heads
