"""Training a head for each seed."""

import contextlib
import copy
import functools
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from fpkd.core.errors import FpkdError
from fpkd.core.turns import Indices
from fpkd.heads.data.batches import Batch, Passage, grouped
from fpkd.heads.data.dataset import FitData, TrainingSet
from fpkd.heads.data.labels import Truth
from fpkd.heads.data.splits import Fold
from fpkd.heads.models import head_class
from fpkd.heads.models.interface import Losses, checked_output
from fpkd.heads.models.layers import Seeded
from fpkd.heads.record import Epoch, HeadRecord
from fpkd.heads.run import Run, weights_name
from fpkd.heads.settings import FitSettings
from fpkd.heads.tasks.task import Calibration, Outputs
from fpkd.heads.trained import TrainedHead, shapes_of
from fpkd.heads.training.distillation import losses
from fpkd.heads.training.optimiser import Optimiser, learning_rate, schedule
from fpkd.heads.training.threads import give_way, side_by_side

PASSAGES_CHECKED = 4  # for causality
CAUSAL_TOLERANCE = 2e-4  # in the logits

_TORCHS_GENERATOR = threading.Lock()


class DivergedError(FpkdError):
    pass


def retrains(data: FitData, settings: FitSettings) -> bool:
    """Whether a second head trains on train and dev together. Only a dev split that we set aside is taken back."""
    return settings.retrain and data.splits.is_dev_set_aside


def train_heads(
    data: FitData,
    settings: FitSettings,
    fold: int,
    after_epoch: Callable[[], object] = lambda: None,
    *,
    tuned_only: bool = False,
) -> tuple[list[TrainedHead], list[TrainedHead]]:
    """Each seed's head that was scored and calibrated on dev, and its final one. No test turn is read."""
    (train, dev, _), examples = data.splits.folds[fold - 1], data.training_set(fold, settings)
    sides = [(train, dev), *([(np.union1d(train, dev), None)] if retrains(data, settings) and not tuned_only else [])]
    trainers = [(Trainer(data, examples, turns, settings, fold, after_epoch), held) for turns, held in sides]
    seeds = range(settings.first_seed, settings.first_seed + settings.seeds)
    jobs = [functools.partial(trainer.train, seed, held) for trainer, held in trainers for seed in seeds]
    heads = side_by_side(operator.call, jobs) if _in_threads(data, settings) else [job() for job in jobs]
    tuned, final = heads[: len(seeds)], heads[-len(seeds) :]
    for other, head in zip(tuned, final, strict=True):
        if head is not other:
            _take_over(head, other)
        head.record.causal = tuned_only or trainers[-1][0].is_causal(head)
    return tuned, final


def _take_over(head: TrainedHead, tuned: TrainedHead) -> None:
    """A head that has learned from dev can't be tuned there, so it takes what dev found for its seed."""
    head.record.temperature, head.record.calibration = tuned.record.temperature, tuned.record.calibration
    head.record.epochs = tuned.record.epochs
    own = head.module.state_dict()  # dev may have brought a class that train had not
    head.tune({name: value for name, value in tuned.tuned.items() if value.shape == own[name].shape})


def _in_threads(data: FitData, settings: FitSettings) -> bool:
    """A subclass may draw from torch's generator, which all threads share. On a GPU, one head has all the cores."""
    return vars(head_class(settings.head)).get("trains_in_threads", False) and data.device.type == "cpu"


@dataclass(frozen=True)
class Trainer:
    """For one fold's heads that learn from `turns`."""

    data: FitData
    examples: TrainingSet
    turns: Indices
    settings: FitSettings
    fold: int  # from 1
    after_epoch: Callable[[], object]

    def is_causal(self, head: TrainedHead) -> bool:
        """Whether the beginnings of some long passages, each alone, get the same outputs as in a whole batch."""
        dialogues = self.examples.dialogues

        def outputs(passages: list[Passage]) -> tuple[torch.Tensor, ...]:
            batch = dialogues.batch(passages)
            return torch.split(head.output(batch).logits, batch.lengths)

        passages = sorted(self._passages, key=lambda passage: -len(passage.turns))[:PASSAGES_CHECKED]
        for passage, whole in zip(passages, outputs(passages), strict=True):
            for length in {1, (len(whole) + 1) // 2, max(1, len(whole) - 1)}:
                (alone,) = outputs([Passage(passage.turns[:length], passage.is_target[:length])])
                if not torch.allclose(alone, whole[:length], rtol=CAUSAL_TOLERANCE, atol=CAUSAL_TOLERANCE):
                    return False
        return True

    @functools.cached_property
    def _passages(self) -> list[Passage]:
        return self.examples.dialogues.passages(self.turns)

    @functools.cached_property
    def _known(self) -> Indices:
        """The task's names that its turns have, so a class that only test has adds no weight to the head."""
        return np.flatnonzero(self.data.task.has(self.data.truth[self.turns]).any(0))

    @property
    def _fold(self) -> Fold:
        return self.data.splits.folds[self.fold - 1]

    @functools.cached_property
    def _reference(self) -> Truth:
        """What scores are measured against. It leaves dev out, so that a retrained head has the tuned one's scale."""
        return self.data.truth[self._fold.train]

    @functools.cached_property
    def _all_labels(self) -> torch.Tensor:
        return torch.from_numpy(self.data.task.head_labels(self.data.truth, self._known, self._reference))

    @functools.cached_property
    def _weights(self) -> torch.Tensor | None:
        weights = self.data.task.weights(self.settings.class_weights, self.data.truth[self.turns])
        return None if weights is None else torch.from_numpy(weights[self._known]).to(self.data.device)

    def _labels(self, batch: Batch) -> torch.Tensor:
        """Context gets 0."""
        labels = self._all_labels[batch.turns].to(self.data.device)
        return labels.where(batch.is_target.view(-1, *[1] * (labels.ndim - 1)), 0)

    def _labelled(self, turns: Indices) -> Iterator[tuple[Batch, torch.Tensor]]:
        for batch in self.examples.dialogues.batches(turns):
            give_way()
            yield batch, self._labels(batch)

    def _logits(self, head: TrainedHead, turns: Indices) -> tuple[torch.Tensor, Indices]:
        """With the turns, in that order."""
        pairs = [
            (head.output(batch).logits[batch.is_target].float().cpu(), batch.turns[batch.is_target.cpu().numpy()])
            for batch, _ in self._labelled(turns)
        ]
        return torch.cat([logits for logits, _ in pairs]), np.concatenate([own for _, own in pairs])

    def _calibration(self, logits: torch.Tensor, turns: Indices) -> Calibration:
        return self.data.task.calibration(logits, self.data.truth[turns], self._known, self._reference)

    def _judge(self, head: TrainedHead, dev: Indices) -> tuple[float, float]:
        """The loss, and the chosen metric."""
        task, (logits, turns) = self.data.task, self._logits(head, dev)
        outputs = task.outputs(logits, self._known, self._calibration(logits, turns))
        return float(task.losses(logits, self._all_labels[turns]).mean()), task.judge(self.data.truth[turns], outputs)

    def train(self, seed: int, dev: Indices | None) -> TrainedHead:
        """Given `dev`, it scores each epoch there. It keeps the best, unless dev is to be taken back: a dev split of
        one or two speakers is too small to choose an epoch by."""
        classes = [self.data.task.names[label] for label in self._known]
        record = HeadRecord(self.fold, seed, weights_name(self.fold, seed), classes)
        with self._seeded_module(seed) as module:
            head, best, best_state = TrainedHead(record, module, self.examples.scalers), (-np.inf, 0.0), None
            for classification, feature in self._epochs(head):
                self.after_epoch()
                record.epochs.append(Epoch(classification, feature))
                if dev is not None:
                    loss, score = self._judge(head, dev)
                    record.epochs[-1] = Epoch(classification, feature, loss, score)
                    if (merit := (self.data.task.sign * score, -loss)) > best and not retrains(
                        self.data, self.settings
                    ):
                        best, best_state = merit, copy.deepcopy(module.state_dict())
                        record.kept_epoch = len(record.epochs)
            if best_state:
                module.load_state_dict(best_state)
            record.kept_epoch = record.kept_epoch or len(record.epochs)
            if dev is not None:
                self._tune(head, dev)
        return head

    @torch.no_grad()
    def _tune(self, head: TrainedHead, dev: Indices) -> None:
        """On the dev turns that have nothing but what the head knows."""
        task = self.data.task
        unknown = np.delete(task.has(self.data.truth[dev]), self._known, axis=1).any(1)
        if len(usable := dev[~unknown]) > 1 and (after_training := getattr(head.module.eval(), "after_training", None)):
            head.tune(after_training(self._labelled(usable)) or {})
        logits, turns = self._logits(head, dev)
        if len(rows := np.flatnonzero(np.isin(turns, usable))):
            head.record.temperature = task.temperature(logits[rows], self._all_labels[turns[rows]])
        head.record.calibration = self._calibration(logits / head.record.temperature, turns)

    @contextlib.contextmanager
    def _seeded_module(self, seed: int) -> Iterator[nn.Module]:
        """A new head, all of whose draws follow from `seed`."""
        device, shapes = self.data.device, shapes_of(self.examples.scalers, self.data.index.columns)
        with contextlib.ExitStack() as borrowed:
            borrowed.enter_context(_TORCHS_GENERATOR)
            borrowed.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
            torch.manual_seed(seed)
            module = head_class(self.settings.head)(shapes, len(self._known), self.settings).to(device)
            if _in_threads(self.data, self.settings):
                generator = torch.Generator().set_state(torch.get_rng_state())
                for part in module.modules():
                    if isinstance(part, Seeded):
                        part.generator = generator
                borrowed.close()
            yield module

    def _epochs(self, head: TrainedHead) -> Iterator[list[float]]:
        """Trains, and after each epoch gives its mean classification and feature loss."""
        passages, shuffler = self._passages, np.random.default_rng(head.record.seed)
        head.record.batch_size, epochs = schedule(passages, self.turns, self.settings)
        optimiser = Optimiser(head.module, self.settings.weight_decay)
        for epoch in range(epochs):
            head.module.train()
            groups = grouped([passages[place] for place in shuffler.permutation(len(passages))], head.record.batch_size)
            sums = torch.zeros(2, device=self.data.device)
            for step, group in enumerate(groups):
                give_way()
                loss = self._loss(head.module, self.examples.dialogues.batch(group))
                loss.total.backward()
                optimiser.step(learning_rate((epoch + (step + 0.5) / len(groups)) / epochs, self.settings))
                sums += torch.stack(loss[1:]).detach()
            if not sums.isfinite().all():
                raise DivergedError(f"Training diverged in epoch {epoch + 1}. Lower learning_rate.")
            yield (sums / len(groups)).tolist()

    def _loss(self, module: nn.Module, batch: Batch) -> Losses:
        returned, labels = module(batch), self._labels(batch)
        output = checked_output(module, returned, batch, len(self._known))
        if not (training_loss := getattr(module, "training_loss", None)):
            return losses(output, batch, labels, self.settings, self._weights)
        loss = training_loss(returned, batch, labels)
        if not (isinstance(loss, Losses) or (isinstance(loss, torch.Tensor) and loss.ndim == 0)):
            raise FpkdError(
                f"{type(module).__name__}.training_loss must return a tensor of one number, such as a mean."
            )
        return loss if isinstance(loss, Losses) else Losses(loss, loss, torch.zeros_like(loss))


def dev_outputs(run: Run, data: FitData, tuned: Sequence[TrainedHead]) -> Outputs:
    """`[seeds, dev turns, width]`, from one fold's tuned heads."""
    dev = data.splits.folds[tuned[0].record.fold - 1].dev
    return run.holding(tuned).predict(data.turns, data.extraction, dev).by_seed[:, dev]
