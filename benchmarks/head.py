"""`fpkd.fit` against *Head*, a rewrite of the usual training loop, timed to the same dev score.

Head has fpkd's own head, loss, standardisation and schedule, and torch's fused AdamW. It holds the features in memory
behind a plain `DataLoader` of about 32 turns, in whole dialogues, and trains one seed after another on all of torch's
threads. A seed stops as soon as it reaches `fit`'s mean dev score, and at the latest after as many epochs as `fit`.
`fit` runs in full: every epoch, the calibration, the causality check and the run folder.

python -m benchmarks.head --turns 13708 --seeds 5
"""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import typer
from tabulate import tabulate
from torch.utils.data import DataLoader

import fpkd
from benchmarks.generated import MELD_TURNS, write_generated
from fpkd.core.turns import INPUTS, SPLITS, Split
from fpkd.heads.data.batches import Batch, Dialogues, grouped
from fpkd.heads.data.scaling import fit_scaler, standardised_in_place
from fpkd.heads.fit import fit
from fpkd.heads.models.fpkdnet import FpkdHead
from fpkd.heads.models.interface import Shape
from fpkd.heads.run import Run
from fpkd.heads.settings import FitSettings
from fpkd.heads.tasks.classes import Classes
from fpkd.heads.training.distillation import losses
from fpkd.heads.training.optimiser import learning_rate

BATCH_TURNS = 32


class Head:
    """For data with its own splits, and dialogues of up to 64 turns."""

    def __init__(self, cache: Path, dataset: str | None, settings: FitSettings, device: torch.device) -> None:
        data = fpkd.open_cache(cache, dataset=dataset)
        self.settings, self.device, self.classes = settings, device, len(data.classes)
        places = {split: np.flatnonzero([turn.split == split for turn in data.turns]) for split in SPLITS}
        self.shapes, inputs = {}, {}
        for modality in settings.modalities or ():
            origin, features = data.column(modality), data.features(modality)
            scaler = fit_scaler(origin, features.rows, places["train"])
            self.shapes[modality] = Shape.of(scaler.mean.shape, origin)
            inputs[modality] = standardised_in_place(origin, scaler, features)
        dialogues = Dialogues(data.turns, {}, settings, device)
        self.passages = {split: dialogues.passages(places[split]) for split in SPLITS}
        speakers = np.unique([turn.speaker for turn in data.turns], return_inverse=True)[1]
        self.rows: Any = [
            ({m: v[n] for m, (v, _) in inputs.items()}, {m: k[n] for m, (_, k) in inputs.items()}, speakers[n], label)
            for n, label in enumerate(data.labels)
        ]

    def batches(self, split: Split, order: Any = None) -> Iterator[tuple[float, Batch, torch.Tensor]]:
        """With the share of the epoch that is done, and the labels."""
        passages = self.passages[split]
        groups = grouped(passages if order is None else [passages[place] for place in order], BATCH_TURNS)
        turns = [np.concatenate([passage.turns for passage in group]) for group in groups]
        loader = DataLoader(self.rows, batch_sampler=map(list, turns), pin_memory=self.device.type == "cuda")
        for step, (values, masks, speakers, labels) in enumerate(loader):
            batch = Batch(
                turns[step],
                [len(passage.turns) for passage in groups[step]],
                (labels >= 0).to(self.device),
                speakers.to(self.device),
                {modality: part.to(self.device) for modality, part in values.items()},
                {modality: part.to(self.device) for modality, part in masks.items()},
                (self.settings.context, 0),
            )
            yield (step + 0.5) / len(groups), batch, labels.to(self.device)

    @torch.no_grad()
    def score(self, head: FpkdHead, split: Split) -> float:
        pairs = [(labels, head.eval()(batch).logits.argmax(1)) for _, batch, labels in self.batches(split)]
        truth, guesses = (torch.cat(column).cpu().numpy() for column in zip(*pairs, strict=True))
        return Classes(list(map(str, range(self.classes)))).judge(*np.eye(self.classes)[[truth, guesses]])

    def train(self, seed: int, epochs: int, goal: float) -> list[float]:
        """Each epoch's dev score."""
        torch.manual_seed(seed)
        head = FpkdHead(self.shapes, self.classes, self.settings).to(self.device)
        optimiser = torch.optim.AdamW(head.parameters(), weight_decay=self.settings.weight_decay, fused=True)
        curve: list[float] = []
        while len(curve) < epochs and max(curve, default=0) < goal:
            head.train()
            for done, batch, labels in self.batches("train", torch.randperm(len(self.passages["train"])).tolist()):
                optimiser.param_groups[0]["lr"] = learning_rate((len(curve) + done) / epochs, self.settings)
                optimiser.zero_grad()
                losses(head(batch), batch, labels, self.settings).total.backward()
                optimiser.step()
            curve.append(self.score(head, "dev"))
        self.score(head, "test")
        return curve


def timed(work: Callable[[], list[list[float]]]) -> dict[str, Any]:
    """`work` gives each seed's dev scores by epoch."""
    wall, cpu = time.perf_counter(), time.process_time()
    curves = work()
    return {
        "seconds": time.perf_counter() - wall,
        "cpu_seconds": time.process_time() - cpu,
        "epochs": sum(map(len, curves)),
        "best_dev": float(np.mean([max(curve) for curve in curves])),
        "curves": [np.round(curve, 2).tolist() for curve in curves],
    }


def measure(cache: Path, dataset: str | None, run: Path, seeds: int, modalities: str, device: str) -> dict[str, Any]:
    def fit_curves() -> list[list[float]]:
        fit(dataset, cache=cache, out=run, seeds=seeds, modalities=modalities, device=device, quiet=True)
        return [[epoch.dev_score for epoch in head.epochs] for head in Run.load(run).record.heads]

    def head_curves() -> list[list[float]]:
        fitted = Run.load(run)
        baseline = Head(cache, dataset, fitted.settings, torch.device(fitted.record.device))
        return [baseline.train(seed, ours["epochs"] // seeds, ours["best_dev"]) for seed in range(seeds)]

    ours = timed(fit_curves)
    torch.optim.AdamW([torch.zeros(1)])  # its first use imports much, which is not counted against Head
    theirs = timed(head_curves)
    speed_up = theirs["seconds"] / ours["seconds"]
    return {
        "fit": ours,
        "Head (a rewrite)": theirs,
        "speed_up": speed_up,
        "speed_up_an_epoch": speed_up * ours["epochs"] / theirs["epochs"],
    }


def main(
    turns: int = MELD_TURNS,
    seeds: int = 5,
    modalities: str = ",".join(INPUTS),
    cache: Path | None = None,
    dataset: str | None = None,
    device: str = "auto",
) -> None:
    """Generates TURNS turns, unless it is given a CACHE."""
    with tempfile.TemporaryDirectory() as scratch:
        source = cache or write_generated(Path(scratch, "cache"), turns, modalities)
        found = measure(source, dataset, Path(scratch, "run"), seeds, modalities, device)
    columns = ["seconds", "cpu_seconds", "epochs", "best_dev"]
    rows = [[name, *(row[column] for column in columns)] for name, row in found.items() if isinstance(row, dict)]
    print(tabulate(rows, ["", *columns], floatfmt=".1f"))
    print(
        f"fit is {found['speed_up']:.2f}x Head to the same dev score, and {found['speed_up_an_epoch']:.2f}x an epoch."
    )
    features = str(cache) if cache else f"{turns} generated turns"
    print(json.dumps({"features": features, "modalities": modalities, "threads": torch.get_num_threads(), **found}))


if __name__ == "__main__":
    typer.run(main)
