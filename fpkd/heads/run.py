"""A run, and the folder that holds it. No other module knows what lies there, and nothing in it is pickled.

torch is imported only to load or run a head, so `report`, `compare` and `cache forget` do without it.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fpkd.cache.index import plain_name
from fpkd.core.errors import FpkdError, require_choice
from fpkd.core.features import FeatureSource
from fpkd.core.files import write_json
from fpkd.core.modalities import Modality, parse_modalities
from fpkd.core.turns import Indices, Turn
from fpkd.heads.data.labels import Truth
from fpkd.heads.predictions import PredictedTurn, RunOutputs, write_table
from fpkd.heads.record import RUN_FORMAT, HeadRecord, Record
from fpkd.heads.settings import FitSettings, write_settings
from fpkd.heads.tasks import TASKS
from fpkd.heads.tasks.classes import one_hot
from fpkd.heads.tasks.task import Outputs, Task

if TYPE_CHECKING:
    from fpkd.heads.trained import TrainedHead

RUNS = Path("runs")
RECORD, SETTINGS_FILE, METRICS_FILE, WEIGHTS = "run.json", "settings.toml", "metrics.json", "weights"
TABLE, BY_SEED = "predictions.csv", "probabilities.safetensors"
CLAIM = ".unfinished"


@dataclass(frozen=True)
class Run:
    """The heads of all folds and seeds, with their settings and scores."""

    folder: Path
    record: Record
    device: str = "cpu"
    held: Sequence[TrainedHead] = ()  # if any, these predict; if none, every head is loaded in its turn

    @classmethod
    def load(cls, folder: str | Path, device: str = "cpu") -> Self:
        folder = Path(folder).expanduser()
        if not (folder / RECORD).is_file():
            inside = sorted(str(path.parent) for path in folder.glob(f"*/{RECORD}"))
            advice = (
                f"Choose one inside it: {', '.join(inside[-5:])}" if inside else "Give a folder that `fpkd fit` wrote"
            )
            raise FpkdError(f"{folder} is not a finished run. {advice}.")
        try:
            content = json.loads((folder / RECORD).read_bytes())
            if content["format"] > RUN_FORMAT:
                raise FpkdError(
                    f"The run {folder} has format {content['format']}, which needs a newer release of fpkd."
                )
            return cls(folder, Record.model_validate(content), device)
        except (OSError, ValueError, KeyError, TypeError) as error:
            first = error.errors()[0] if isinstance(error, ValidationError) else None
            reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}" if first else error
            raise FpkdError(f"{folder} is not a finished run, as its {RECORD} can't be read: {reason}") from error

    @property
    def settings(self) -> FitSettings:
        return self.record.settings

    @property
    def classes(self) -> list[str]:
        return self.record.classes

    @property
    def task(self) -> Task:
        return self.record.task

    @property
    def modalities(self) -> tuple[Modality, ...]:
        return tuple(self.record.features)

    def chosen(self, modalities: str | Iterable[str] | None) -> tuple[Modality, ...]:
        """Those of its modalities that a user names, or else all."""
        chosen = parse_modalities(modalities) if modalities else self.modalities
        for modality in chosen:
            require_choice("modality of this run", modality, self.modalities)
        return chosen

    def metrics(self) -> dict[str, Any]:
        """All that `fit` printed."""
        try:
            return dict(json.loads((self.folder / METRICS_FILE).read_bytes()))
        except (OSError, ValueError) as error:
            raise FpkdError(f"Can't read {self.folder / METRICS_FILE}: {error}") from error

    def add(self, head: TrainedHead) -> None:
        (self.folder / WEIGHTS).mkdir(exist_ok=True)
        # The library's own files are for their owner alone.
        (self.folder / head.record.weights).write_bytes(head.to_bytes())
        if any(scaler.basis is not None for scaler in head.scalers.values()):
            head.record.bases = f"{WEIGHTS}/fold{head.record.fold}-bases.safetensors"
            if not (path := self.folder / head.record.bases).exists():
                path.write_bytes(head.bases_to_bytes())
        self.record.heads.append(head.record)
        self.record.causal &= head.record.causal

    def save(self, result: Any) -> None:
        """The record comes last, and so marks the run as finished."""
        write_metrics(self.folder, result)
        write_settings(self.folder / SETTINGS_FILE, self.settings)
        write_json(self.folder / RECORD, self.record.model_dump())

    def holding(self, heads: Sequence[TrainedHead]) -> Run:
        return replace(self, held=heads)

    def loaded(self, fold: int | None = None, seed: int | None = None) -> Run:
        """With its heads in memory: all, or those of one fold or seed."""
        records = self.record.heads
        for name, asked in (("fold", fold), ("seed", seed)):
            if asked is not None and asked not in (known := sorted({getattr(record, name) for record in records})):
                raise FpkdError(f"{self.folder} has no {name} {asked}. Choose from: {', '.join(map(str, known))}.")
            records = [record for record in records if asked in (None, getattr(record, name))]
        return self.holding(self._load(records))

    def predict(
        self,
        turns: Sequence[Turn],
        features: FeatureSource,
        targets: Indices | Mapping[int, Indices] | None = None,
        *,
        modalities: Collection[Modality] | None = None,
        attention: bool = False,
    ) -> RunOutputs:
        """Predicts `targets`, which may differ by fold, or else every turn. All but `modalities` are hidden."""
        from fpkd.core.devices import choose_device, needing_memory
        from fpkd.heads.data.batches import Dialogues

        records = [head.record for head in self.held] or self.record.heads
        task, seeds = self.task, sorted({record.seed for record in records})
        # A head that never saw a second turn would take the others' features for the turn's own.
        settings = self.settings if self.record.has_context else self.settings.changed({"context": 0})
        hidden = set() if modalities is None else set(self.modalities).difference(modalities)
        votes, weights = np.zeros((len(seeds), len(turns), 1), np.float32), dict[Modality, NDArray[np.float32]]()
        sums: dict[Modality | None, NDArray[np.float32]] = defaultdict(lambda: votes.repeat(task.width, 2) * 0)
        for fold in sorted({record.fold for record in records}):
            heads = [head for head in self.held if head.record.fold == fold] or self.loaded(fold).held
            readers = heads[0].readers(self.record.features, features, hidden)  # a fold's heads share their scalers
            wanted = (
                targets[fold] if isinstance(targets, Mapping) else np.arange(len(turns)) if targets is None else targets
            )
            for batch in Dialogues(turns, readers, settings, choose_device(self.device)).batches(wanted):
                rows = batch.turns[batch.is_target.cpu().numpy()]
                for head in heads:
                    with needing_memory("prediction"):
                        output, seed = head.output(batch), seeds.index(head.record.seed)
                    votes[seed, rows] += 1
                    for name, logits in [(None, output.logits), *((m, s.logits) for m, s in output.students.items())]:
                        sums[name][seed, rows] += head.calibrated(logits[batch.is_target], task)
                    for name, found in output.attention.items() if attention else ():
                        if name not in weights:
                            weights[name] = np.zeros((len(turns), *found.shape[1:]), np.float32)
                        weights[name][rows] += found[batch.is_target].float().cpu().numpy()
        return RunOutputs(
            sums[None] / votes.clip(1),
            {name: total / votes.clip(1) for name, total in sums.items() if name},
            {name: total / votes.sum(0).clip(1)[..., None] for name, total in weights.items()},
        )

    def _load(self, records: Sequence[HeadRecord]) -> list[TrainedHead]:
        from fpkd.core.devices import choose_device
        from fpkd.heads.trained import TrainedHead, load_bases

        bases = {name: load_bases(self.folder / name) if name else {} for name in {own.bases for own in records}}
        device = choose_device(self.device)
        return [TrainedHead.load(self.folder / r.weights, r, self.record, bases[r.bases], device) for r in records]


def weights_name(fold: int, seed: int) -> str:
    return f"{WEIGHTS}/fold{fold}-seed{seed}.safetensors"


def is_run(folder: Path) -> bool:
    return (folder / RECORD).exists() and (folder / WEIGHTS).exists()


def folders_of_results(parent: Path) -> list[Path]:
    """The runs below `parent`, and the folders that `evaluate` wrote."""
    return sorted({path.parent for name in (RECORD, TABLE) for path in parent.rglob(name)})


def free_name(parent: Path, stem: str) -> Path:
    names = (parent / f"{plain_name(stem)}-{number:03}" for number in itertools.count(1))
    return next(path for path in names if not path.exists())


@contextlib.contextmanager
def new_folder(out: str | Path | None, stem: str) -> Iterator[Path]:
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
        shutil.rmtree(folder / WEIGHTS, ignore_errors=True)
        raise
    finally:
        (folder / CLAIM).unlink()
        with contextlib.suppress(OSError):  # unless it is empty
            folder.rmdir()


def write_metrics(folder: Path, result: Any) -> None:
    write_json(folder / METRICS_FILE, {name: v for name, v in asdict(result).items() if not isinstance(v, Path)})


class Role(NamedTuple):
    """Of a labelled turn that was predicted."""

    split: str
    fold: int | None


class StoredTurn(NamedTuple):
    id: str
    dialogue: str
    label: str | None
    split: str  # empty with no label


@dataclass(frozen=True)
class StoredPredictions:
    """The outputs that heads gave to turns that they did not learn from, seed by seed."""

    turns: list[StoredTurn]
    task: Task
    truth: Truth
    by_seed: Outputs  # [seeds, turns, width]

    @classmethod
    def load(cls, folder: Path) -> Self:
        """From a run, or from the folder that `evaluate` wrote."""
        try:
            with safe_open(folder / BY_SEED, "numpy") as file:
                facts, arrays = file.metadata(), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (OSError, SafetensorError) as error:
            raise FpkdError(f"{folder} is not a finished run: {error}") from error
        turns, names = [StoredTurn(*row) for row in json.loads(facts["rows"])], json.loads(facts["classes"])
        task = TASKS[facts.get("task", "classes")](names, **json.loads(facts.get("scoring", "{}")))
        truth = arrays["truth"] if "truth" in arrays else one_hot([turn.label for turn in turns], names).truth
        return cls(turns, task, truth, arrays["probabilities"])

    def only(self, split: str) -> StoredPredictions:
        """In the order of the turns' ids."""
        rows = sorted(
            (row for row, turn in enumerate(self.turns) if turn.split == split), key=lambda r: self.turns[r].id
        )
        return StoredPredictions([self.turns[row] for row in rows], self.task, self.truth[rows], self.by_seed[:, rows])


def write_predictions(
    folder: Path,
    task: Task,
    turns: Sequence[Turn],
    truth: Truth,
    roles: Mapping[int, Role],
    by_seed: Outputs,
    present: Mapping[Modality, NDArray[np.bool_]],
) -> None:
    """Of the turns whose indices are in `roles`: as a table, and seed by seed."""
    rows = sorted(roles)
    by_seed, labels = np.ascontiguousarray(by_seed[:, rows]), [turns[row].label for row in rows]
    splits, folds = zip(*(roles[row] if turns[row].label else Role("", None) for row in rows), strict=True)
    predicted = [
        PredictedTurn.of(turns[row], task.predicted(mean), [m for m, has in present.items() if has[row]])
        for row, mean in zip(rows, by_seed.mean(0, dtype=float).tolist(), strict=True)
    ]
    write_table(folder / TABLE, predicted, task.columns(), before={"split": splits, "fold": folds, "label": labels})
    # Said again here, because a spreadsheet that opens the table may save it with other ids.
    stored = [
        StoredTurn(t.id, t.dialogue, label, split) for t, label, split in zip(predicted, labels, splits, strict=True)
    ]
    scoring = asdict(task)
    facts = {"classes": scoring.pop("names"), "rows": stored, "scoring": scoring}
    metadata = {name: json.dumps(value) for name, value in facts.items()} | {"task": task.KIND}
    (folder / BY_SEED).write_bytes(save({"probabilities": by_seed, "truth": truth[rows]}, metadata))
