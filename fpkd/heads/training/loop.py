"""Training a head for each seed."""

import contextlib
import copy
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fpkd.core.errors import FpkdError
from fpkd.core.turns import Indices
from fpkd.heads.data.batches import Batch, Passage, grouped
from fpkd.heads.data.dataset import FitData, TrainingSet
from fpkd.heads.models import head_class
from fpkd.heads.models.interface import Losses, checked_output
from fpkd.heads.models.layers import Seeded
from fpkd.heads.record import Epoch, HeadRecord
from fpkd.heads.run import Run, weights_name
from fpkd.heads.scoring.metrics import Scores, score, weighted_f1
from fpkd.heads.settings import FitSettings
from fpkd.heads.trained import TrainedHead, shapes_of
from fpkd.heads.training.calibration import fit_temperature
from fpkd.heads.training.distillation import losses
from fpkd.heads.training.optimiser import Optimiser, learning_rate, schedule
from fpkd.heads.training.threads import give_way, side_by_side

PASSAGES_CHECKED = 4  # for causality
CAUSAL_TOLERANCE = 1e-4  # in probability

_TORCHS_GENERATOR = threading.Lock()


class DivergedError(FpkdError):
    pass


def retrains(data: FitData, settings: FitSettings) -> bool:
    """Whether a second head trains on train and dev together. Only a dev split that we set aside is taken back."""
    return settings.retrain and data.splits.is_dev_set_aside


@dataclass(frozen=True)
class Trainer:
    """For one fold's training set."""

    data: FitData
    examples: TrainingSet
    settings: FitSettings
    fold: int  # from 1
    after_epoch: Callable[[], object] = lambda: None

    def tuned_heads(self) -> list[TrainedHead]:
        """Each seed's, scored and calibrated on dev. No test turn is read."""
        return self._each_seed(lambda seed: self._train(seed, self.data.splits.folds[self.fold - 1].dev))

    def retrained_heads(self, tuned: Sequence[TrainedHead]) -> list[TrainedHead]:
        """A head that has learned from dev can't be tuned there, so it takes what dev found for its seed in `tuned`."""

        def retrained(seed: int) -> TrainedHead:
            head, other = self._train(seed, None), tuned[seed - self.settings.first_seed]
            head.record.temperature, head.record.epochs = other.record.temperature, other.record.epochs
            own = head.module.state_dict()  # dev may have brought a class that train had not
            head.tune({name: value for name, value in other.tuned.items() if value.shape == own[name].shape})
            return head

        return self._each_seed(retrained)

    def is_causal(self, head: TrainedHead) -> bool:
        """Whether the beginnings of some long passages, each alone, get the same probabilities as in a whole batch."""
        dialogues = self.examples.dialogues

        def probabilities(passages: list[Passage]) -> tuple[torch.Tensor, ...]:
            batch = dialogues.batch(passages)
            return torch.split(head.output(batch).logits.softmax(1), batch.lengths)

        passages = sorted(self._passages, key=lambda passage: -len(passage.turns))[:PASSAGES_CHECKED]
        for passage, whole in zip(passages, probabilities(passages), strict=True):
            for length in {1, (len(whole) + 1) // 2, max(1, len(whole) - 1)}:
                (alone,) = probabilities([Passage(passage.turns[:length], passage.is_target[:length])])
                if not torch.allclose(alone, whole[:length], rtol=0, atol=CAUSAL_TOLERANCE):
                    return False
        return True

    @functools.cached_property
    def _passages(self) -> list[Passage]:
        return self.examples.dialogues.passages(self.examples.turns)

    @functools.cached_property
    def _in_threads(self) -> bool:
        """A subclass may draw from torch's generator, which all threads share. On a GPU, one head has all the cores."""
        return vars(head_class(self.settings.head)).get("trains_in_threads", False) and self.data.device.type == "cpu"

    def _each_seed(self, work: Callable[[int], TrainedHead]) -> list[TrainedHead]:
        seeds = range(self.settings.first_seed, self.settings.first_seed + self.settings.seeds)
        return side_by_side(work, seeds) if self._in_threads else list(map(work, seeds))

    def _labels(self, batch: Batch) -> torch.Tensor:
        """As the head numbers the classes: one that it does not have comes after its last. Context gets 0."""
        labels, known = self.data.labels[batch.turns], self.examples.known
        numbers = np.where(np.isin(labels, known), np.searchsorted(known, labels), len(known))
        return torch.from_numpy(numbers).to(self.data.device) * batch.is_target

    def _labelled(self, turns: Indices) -> Iterator[tuple[Batch, torch.Tensor]]:
        for batch in self.examples.dialogues.batches(turns):
            give_way()
            yield batch, self._labels(batch)

    def _logits(self, head: TrainedHead, turns: Indices) -> tuple[torch.Tensor, torch.Tensor]:
        """With their labels."""
        pairs = [(head.output(b).logits[b.is_target], labels[b.is_target]) for b, labels in self._labelled(turns)]
        logits, labels = (torch.cat(column).cpu() for column in zip(*pairs, strict=True))
        return logits.float(), labels

    def _train(self, seed: int, dev: Indices | None) -> TrainedHead:
        """Given `dev`, it scores each epoch there. It keeps the best, unless dev is to be taken back: a dev split of
        one or two speakers is too small to choose an epoch by."""
        classes = [self.data.classes[label] for label in self.examples.known]
        record = HeadRecord(self.fold, seed, weights_name(self.fold, seed), classes)
        with self._seeded_module(seed) as module:
            head, best, best_state = TrainedHead(record, module, self.examples.scalers), (-1.0, 0.0), None
            for classification, feature in self._epochs(head):
                self.after_epoch()
                record.epochs.append(Epoch(classification, feature))
                if dev is not None:
                    loss, f1 = _judge(*self._logits(head, dev))
                    record.epochs[-1] = Epoch(classification, feature, loss, f1)
                    if (f1, -loss) > best and not retrains(self.data, self.settings):
                        best, best_state = (f1, -loss), copy.deepcopy(module.state_dict())
                        record.kept_epoch = len(record.epochs)
            if best_state:
                module.load_state_dict(best_state)
            record.kept_epoch = record.kept_epoch or len(record.epochs)
            if dev is not None:
                self._tune(head, dev[np.isin(self.data.labels[dev], self.examples.known)])
        return head

    @torch.no_grad()
    def _tune(self, head: TrainedHead, dev: Indices) -> None:
        if len(dev) > 1 and (after_training := getattr(head.module.eval(), "after_training", None)):
            head.tune(after_training(self._labelled(dev)) or {})
        if len(dev):
            head.record.temperature = fit_temperature(*self._logits(head, dev))

    @contextlib.contextmanager
    def _seeded_module(self, seed: int) -> Iterator[nn.Module]:
        """A new head, all of whose draws follow from `seed`."""
        device, shapes = self.data.device, shapes_of(self.examples.scalers, self.data.index.columns)
        with contextlib.ExitStack() as borrowed:
            borrowed.enter_context(_TORCHS_GENERATOR)
            borrowed.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
            torch.manual_seed(seed)
            module = head_class(self.settings.head)(shapes, len(self.examples.known), self.settings).to(device)
            if self._in_threads:
                generator = torch.Generator().set_state(torch.get_rng_state())
                for part in module.modules():
                    if isinstance(part, Seeded):
                        part.generator = generator
                borrowed.close()
            yield module

    def _epochs(self, head: TrainedHead) -> Iterator[list[float]]:
        """Trains, and after each epoch gives its mean classification and feature loss."""
        passages, shuffler = self._passages, np.random.default_rng(head.record.seed)
        head.record.batch_size, epochs = schedule(passages, self.examples.turns, self.settings)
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
        output = checked_output(module, returned, batch, len(self.examples.known))
        if not (training_loss := getattr(module, "training_loss", None)):
            return losses(output, batch, labels, self.settings)
        loss = training_loss(returned, batch, labels)
        if not (isinstance(loss, Losses) or (isinstance(loss, torch.Tensor) and loss.ndim == 0)):
            raise FpkdError(
                f"{type(module).__name__}.training_loss must return a tensor of one number, such as a mean."
            )
        return loss if isinstance(loss, Losses) else Losses(loss, loss, torch.zeros_like(loss))


def dev_probabilities(run: Run, data: FitData, tuned: Sequence[TrainedHead]) -> NDArray[np.float32]:
    """`[seeds, dev turns, classes]`, from one fold's tuned heads."""
    dev = data.splits.folds[tuned[0].record.fold - 1].dev
    return run.holding(tuned).predict(data.turns, data.extraction, dev).by_seed[:, dev]


def dev_scores(data: FitData, by_fold: list[NDArray[np.float32]]) -> Scores:
    """Pools the folds' `dev_probabilities`."""
    dev = np.concatenate([fold.dev for fold in data.splits.folds])
    return score(data.labels[dev], np.concatenate(by_fold, axis=1), data.classes)


def _judge(logits: torch.Tensor, labels: torch.Tensor) -> tuple[float, float]:
    """Cross-entropy and weighted F1."""
    classes = logits.shape[1]
    loss = nn.functional.cross_entropy(logits, labels, ignore_index=classes).nan_to_num()
    return float(loss), weighted_f1(labels.numpy(), logits.argmax(1).numpy(), classes + 1)
