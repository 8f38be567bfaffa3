"""Training one head, and predicting with it."""

import copy
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fpkd.errors import FpkdError
from fpkd.heads.batches import Dialogues, grouped
from fpkd.heads.distillation import losses
from fpkd.heads.metrics import weighted_f1
from fpkd.heads.models import HEADS, Head, Shapes
from fpkd.heads.settings import FitSettings
from fpkd.heads.splits import Places

PREDICTION_BATCH = 256
BATCHES_AN_EPOCH = 8  # at least, for as long as a batch stays within BATCH_SIZES
BATCH_SIZES = (16, 128)
MIN_EPOCHS = 10
MIN_STEPS = 150

Labelled = tuple[Places, NDArray[np.intp]]  # turns, and their labels


@dataclass(frozen=True)
class Epoch:
    classification_loss: float
    feature_loss: float
    dev_loss: float
    dev_weighted_f1: float


class Trained(NamedTuple):
    head: Head
    batch_size: int
    curve: list[Epoch]
    chosen_epoch: int  # from 1


def train(
    dialogues: Dialogues,
    shapes: Shapes,
    classes: int,
    *,
    train: Labelled,
    dev: Labelled,
    settings: FitSettings,
    seed: int,
) -> Trained:
    """Keeps the epoch that is best on dev. A dev label equal to `classes` is one that train does not have."""
    device, (turns, labels) = dialogues.device, train
    targets = torch.zeros(turns.max() + 1, dtype=torch.long)
    targets[turns] = torch.from_numpy(labels)
    passages = dialogues.passages(turns)
    batch_size = settings.batch_size or int(np.clip(len(turns) // BATCHES_AN_EPOCH, *BATCH_SIZES))
    epochs = settings.epochs or max(MIN_EPOCHS, math.ceil(MIN_STEPS / len(list(grouped(passages, batch_size)))))
    shuffler = np.random.default_rng(seed)

    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        head = HEADS[settings.head](shapes, classes, settings).to(device)
        optimiser = torch.optim.AdamW(head.parameters(), weight_decay=settings.weight_decay, fused=True)
        curve: list[Epoch] = []
        best = (-1.0, 0.0, 0, head.state_dict())
        for epoch in range(epochs):
            head.train()
            groups = list(grouped([passages[place] for place in shuffler.permutation(len(passages))], batch_size))
            sums = torch.zeros(2, device=device)
            for step, group in enumerate(groups):
                optimiser.param_groups[0]["lr"] = learning_rate((epoch + (step + 0.5) / len(groups)) / epochs, settings)
                batch = dialogues.batch(group)
                loss = losses(head(batch), batch, targets[batch.turns].to(device), settings)
                optimiser.zero_grad()
                loss.total.backward()
                optimiser.step()
                sums += torch.stack(loss[1:]).detach()
            if not sums.isfinite().all():
                raise FpkdError(f"Training diverged in epoch {epoch + 1}. Lower learning_rate.")

            dev_loss, f1 = _judge(head, dialogues, dev)
            classification, feature = (sums / len(groups)).tolist()
            curve.append(Epoch(classification, feature, dev_loss, f1))
            if (f1, -dev_loss) > best[:2]:
                best = (f1, -dev_loss, epoch + 1, copy.deepcopy(head.state_dict()))

    head.load_state_dict(best[3])
    return Trained(head.eval(), batch_size, curve, best[2])


def _judge(head: Head, dialogues: Dialogues, dev: Labelled) -> tuple[float, float]:
    """Cross-entropy and weighted F1."""
    turns, labels = dev
    probabilities = np.pad(predict(head, dialogues, turns), ((0, 0), (0, 1)))
    known = labels < head.classifier.out_features
    loss = -np.log(probabilities[known, labels[known]] + 1e-9).sum() / max(known.sum(), 1)
    return float(loss), weighted_f1(labels, probabilities.argmax(1), probabilities.shape[1])


def learning_rate(progress: float, settings: FitSettings) -> float:
    """Rises in a line over the warm-up, and falls in a line to zero."""
    rise = progress / settings.warmup if settings.warmup else 1
    return settings.learning_rate * min(rise, (1 - progress) / (1 - settings.warmup))


@torch.no_grad()
def predict(head: Head, dialogues: Dialogues, turns: Places) -> NDArray[np.float32]:
    """Probabilities, `[turns, classes]`."""
    head.eval()
    result = np.zeros((turns.max(initial=0) + 1, head.classifier.out_features), np.float32)
    for group in grouped(dialogues.passages(turns), PREDICTION_BATCH) if len(turns) else ():
        batch = dialogues.batch(group)
        is_target = batch.is_target.cpu().numpy()
        result[batch.turns[is_target]] = head(batch).logits.softmax(1).cpu().numpy()[is_target]
    return result[turns]
