"""The loss: the task's, and distillation from the cached teacher (eq. 9 to 11)."""

import torch

from fpkd.heads.data.batches import Batch
from fpkd.heads.models.interface import Losses, Output
from fpkd.heads.settings import FitSettings
from fpkd.heads.tasks import TASKS


def losses(
    output: Output, batch: Batch, labels: torch.Tensor, settings: FitSettings, weights: torch.Tensor | None = None
) -> Losses:
    """Each term is a mean over the targets that have what it needs. Other turns' `labels` may be any class.

    The total is eq. 9. Classification is the task's loss, of the fused classifier and of each
    student's. The feature loss is eq. 11, summed over the students.
    """

    def classified(logits: torch.Tensor, where: torch.Tensor) -> torch.Tensor:
        return _mean(TASKS[settings.task].losses(logits, labels, weights, settings.label_smoothing), where)

    classification = classified(output.logits, batch.is_target)
    feature = torch.zeros_like(classification)
    for modality, student in output.students.items():
        has_input = batch.is_target & batch.present(modality)
        classification = classification + classified(student.logits, has_input)
        if student.feature is not None:
            errors = (student.feature - batch.vector(settings.teacher)).square().mean(1)
            feature = feature + _mean(errors, has_input & batch.present(settings.teacher))
    return Losses(settings.alpha * classification + settings.beta * feature, classification, feature)


def _mean(values: torch.Tensor, where: torch.Tensor) -> torch.Tensor:
    return (values * where).sum() / where.sum().clamp_min(1)
