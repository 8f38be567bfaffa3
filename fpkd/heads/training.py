"""Training one head, and predicting with it."""

import contextlib
import copy
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fpkd.cache.turn import MODALITIES, Modality
from fpkd.errors import FpkdError
from fpkd.heads.batches import Batch, Dialogues, Passage, grouped
from fpkd.heads.calibration import fit_temperature, fit_trust
from fpkd.heads.distillation import losses
from fpkd.heads.metrics import weighted_f1
from fpkd.heads.models import HEADS, head_class
from fpkd.heads.models.dropout import Drawing
from fpkd.heads.models.fpkdnet import FpkdHead
from fpkd.heads.models.interface import Output, run_head
from fpkd.heads.optimiser import Optimiser
from fpkd.heads.problem import Lesson, Problem
from fpkd.heads.scaling import Scaler
from fpkd.heads.settings import FitSettings
from fpkd.heads.splits import Places
from fpkd.heads.threads import give_way

PREDICTION_BATCH = 128
BATCHES_AN_EPOCH = 8  # at least, for as long as a batch stays within BATCH_SIZES
BATCH_SIZES = (16, 128)
MIN_EPOCHS = 10
MIN_STEPS = 150
FUSED = "fused"

_TORCHS_GENERATOR = threading.Lock()


class DivergedError(FpkdError):
    pass


@dataclass(frozen=True)
class Epoch:
    classification_loss: float
    feature_loss: float
    dev_loss: float | None = None
    dev_weighted_f1: float | None = None


@dataclass
class Trained:
    head: nn.Module
    scalers: dict[Modality, Scaler]
    classes: list[str]  # those that its training turns had, in the order of its outputs
    temperature: float = 1.0
    curve: list[Epoch] = field(default_factory=list)
    batch_size: int = 0
    kept_epoch: int = 0  # from 1

    @torch.no_grad()
    def logits(self, dialogues: Dialogues, turns: Places) -> dict[str, torch.Tensor]:
        """`[turns, own classes]`, under FUSED and under each student's modality."""
        self.head.eval()
        outputs = ((batch, run_head(self.head, batch, len(self.classes))) for batch in _batches(dialogues, turns))
        return self._gathered(outputs, turns)

    def _gathered(self, outputs: Iterable[tuple[Batch, Output]], turns: Places) -> dict[str, torch.Tensor]:
        empty = torch.zeros(int(turns.max(initial=0)) + 1, len(self.classes))
        found = {FUSED: empty.clone()}
        for batch, output in outputs:
            places = batch.turns[batch.is_target.cpu().numpy()]
            for name, logits in [(FUSED, output.logits), *((m, s.logits) for m, s in output.students.items())]:
                if name not in found:
                    found[name] = empty.clone()
                found[name][places] = logits[batch.is_target].float().cpu()
        return {name: logits[turns] for name, logits in found.items()}

    @torch.no_grad()
    def calibrate(self, dialogues: Dialogues, dev: Places, labels: torch.Tensor) -> None:
        logits = self._under_trust(dialogues, dev)
        if isinstance(self.head, FpkdHead) and len(self.scalers) > 1 and len(dev) > 1:
            fit_trust(self.head.trust, map(MODALITIES.index, self.scalers), logits, labels)
        self.temperature = fit_temperature(logits(), labels)

    def _under_trust(self, dialogues: Dialogues, turns: Places) -> Callable[[], torch.Tensor]:
        """Gives the fused logits under the trust of the moment. Trust acts after the adapters, so they run once."""
        head = self.head.eval()
        if type(head) is not FpkdHead:
            return lambda: self.logits(dialogues, turns)[FUSED]
        held = [(replace(batch, halves={}), head.adapt(batch)) for batch in _batches(dialogues, turns)]
        return lambda: self._gathered(((batch, head.classify(batch, adapted)) for batch, adapted in held), turns)[FUSED]

    def inherit(self, other: "Trained") -> None:
        """Takes what dev found for `other`, as a head that has learned from dev can't find it itself."""
        self.temperature, self.curve = other.temperature, other.curve
        if isinstance(self.head, FpkdHead) and isinstance(other.head, FpkdHead):
            self.head.trust.copy_(other.head.trust)

    @property
    def trust(self) -> dict[Modality, float]:
        own = self.head.trust.tolist() if isinstance(self.head, FpkdHead) else [1.0] * len(MODALITIES)
        return {modality: round(own[MODALITIES.index(modality)], 4) for modality in self.scalers}

    def predict(self, dialogues: Dialogues, turns: Places, classes: list[str]) -> dict[str, NDArray[np.float32]]:
        """Probabilities, `[turns, classes]`, named as by `logits`. A class that the head lacks gets 0."""
        columns = np.eye(len(classes), dtype=np.float32)[[classes.index(name) for name in self.classes]]
        logits = self.logits(dialogues, turns)
        return {name: (values / self.temperature).softmax(1).numpy() @ columns for name, values in logits.items()}


def _batches(dialogues: Dialogues, turns: Places) -> Iterator[Batch]:
    for group in grouped(dialogues.passages(turns), PREDICTION_BATCH):
        give_way()
        yield dialogues.batch(group)


def can_train_together(problem: Problem, settings: FitSettings) -> bool:
    """A user's head may draw from torch's generator, which all threads share. On a GPU, one head has all the cores."""
    return settings.head in HEADS and problem.device.type == "cpu"


@contextlib.contextmanager
def _seeded_head(problem: Problem, lesson: Lesson, settings: FitSettings, seed: int) -> Iterator[nn.Module]:
    """A new head, all of whose draws follow from `seed`."""
    device = problem.device
    shapes = {modality: tuple(scaler.mean.shape) for modality, scaler in lesson.scalers.items()}
    with contextlib.ExitStack() as borrowed:
        borrowed.enter_context(_TORCHS_GENERATOR)
        borrowed.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        torch.manual_seed(seed)
        head = head_class(settings.head)(shapes, len(lesson.known), settings).to(device)
        if can_train_together(problem, settings):
            generator = torch.Generator().set_state(torch.get_rng_state())
            for module in head.modules():
                if isinstance(module, Drawing):
                    module.generator = generator
            borrowed.close()
        yield head


def train(
    problem: Problem,
    lesson: Lesson,
    settings: FitSettings,
    seed: int,
    *,
    dev: Places | None,
    keep_best: bool,
    after_epoch: Callable[[], object],
) -> Trained:
    """Given `dev`, it scores each epoch there, keeps the best if asked to, and calibrates."""
    dialogues = lesson.dialogues

    def outputs(turns: Places) -> torch.Tensor:
        """A class that the lesson does not have gets the number after its last."""
        labels, known = problem.labels[turns], lesson.known
        return torch.from_numpy(np.where(np.isin(labels, known), np.searchsorted(known, labels), len(known)))

    with _seeded_head(problem, lesson, settings, seed) as head:
        trained = Trained(head, lesson.scalers, [problem.classes[label] for label in lesson.known])
        best, best_state = (-1.0, 0.0), None
        for classification, feature in _epochs(trained, dialogues, lesson.turns, outputs(lesson.turns), settings, seed):
            after_epoch()
            if dev is None:
                trained.curve.append(Epoch(classification, feature))
                continue
            loss, f1 = _judge(trained.logits(dialogues, dev)[FUSED], outputs(dev))
            trained.curve.append(Epoch(classification, feature, loss, f1))
            if keep_best and (f1, -loss) > best:
                best, best_state, trained.kept_epoch = (f1, -loss), copy.deepcopy(head.state_dict()), len(trained.curve)

    if best_state:
        head.load_state_dict(best_state)
    trained.kept_epoch = trained.kept_epoch or len(trained.curve)
    if dev is not None:
        known = dev[np.isin(problem.labels[dev], lesson.known)]
        trained.calibrate(dialogues, known, outputs(known))
    return trained


def schedule(passages: list[Passage], turns: Places, settings: FitSettings) -> tuple[int, int]:
    """The batch size and the number of epochs. Unless set, a small corpus gets smaller batches and more epochs."""
    batch_size = settings.batch_size or int(np.clip(len(turns) // BATCHES_AN_EPOCH, *BATCH_SIZES))
    steps = len(grouped(passages, batch_size))
    return batch_size, settings.epochs or max(MIN_EPOCHS, math.ceil(MIN_STEPS / steps))


def learning_rate(progress: float, settings: FitSettings) -> float:
    """Rises in a line over the warm-up, and falls in a line to zero."""
    rise = progress / settings.warmup if settings.warmup else 1
    return settings.learning_rate * min(rise, (1 - progress) / (1 - settings.warmup))


def _epochs(
    trained: Trained, dialogues: Dialogues, turns: Places, labels: torch.Tensor, settings: FitSettings, seed: int
) -> Iterator[list[float]]:
    """Trains, and after each epoch gives its mean classification and feature loss."""
    head, device = trained.head, dialogues.device
    targets = torch.zeros(len(dialogues), dtype=torch.long)
    targets[turns] = labels
    passages, shuffler = dialogues.passages(turns), np.random.default_rng(seed)
    batch_size, epochs = schedule(passages, turns, settings)
    trained.batch_size = batch_size
    optimiser = Optimiser(head, settings.weight_decay)
    for epoch in range(epochs):
        head.train()
        groups = grouped([passages[place] for place in shuffler.permutation(len(passages))], batch_size)
        sums = torch.zeros(2, device=device)
        for step, group in enumerate(groups):
            give_way()
            batch = dialogues.batch(group)
            loss = losses(run_head(head, batch, len(trained.classes)), batch, targets[batch.turns].to(device), settings)
            loss.total.backward()
            optimiser.step(learning_rate((epoch + (step + 0.5) / len(groups)) / epochs, settings))
            sums += torch.stack(loss[1:]).detach()
        if not sums.isfinite().all():
            raise DivergedError(f"Training diverged in epoch {epoch + 1}. Lower learning_rate.")
        yield (sums / len(groups)).tolist()


def _judge(logits: torch.Tensor, labels: torch.Tensor) -> tuple[float, float]:
    """Cross-entropy and weighted F1."""
    classes = logits.shape[1]
    loss = nn.functional.cross_entropy(logits, labels, ignore_index=classes).nan_to_num()
    return float(loss), weighted_f1(labels.numpy(), logits.argmax(1).numpy(), classes + 1)
