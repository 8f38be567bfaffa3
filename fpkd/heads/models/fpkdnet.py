"""FP-KDNet's two heads: adapters, fusion and the classifier (eq. 15 and 16), put together."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import nn

from fpkd.core.errors import FpkdError
from fpkd.core.modalities import Modality
from fpkd.heads.data.batches import Batch
from fpkd.heads.models.fusion import DialogueAttention, ModalityAttention, TurnBias, visibility
from fpkd.heads.models.interface import Output, Shapes, StudentOutput
from fpkd.heads.models.layers import Adapter, Dropout, Readout, Seeded, on_rows
from fpkd.heads.settings import FitSettings
from fpkd.heads.tasks import TASKS
from fpkd.heads.training.calibration import fit_trust

Vectors = dict[Modality, torch.Tensor]  # each [turns, width]


class Adapted(NamedTuple):
    vectors: Vectors
    attention: dict[Modality, torch.Tensor]


class FpkdNet(Seeded):
    """What both heads have: an adapter and a classifier for each student, and a placeholder for each of `slots`.

    The slots are the modalities that the classifier has inputs for. One that the run lacks is always its placeholder.
    """

    accepted_tasks = tuple(TASKS)
    FUSES_FEATURES = True  # if not, only the loss reads the students' features, and prediction leaves them out

    def __init__(
        self,
        shapes: Shapes,
        slots: Sequence[Modality],
        adapted: Iterable[Modality],
        width: int,
        classes: int,
        settings: FitSettings,
    ) -> None:
        super().__init__()
        teacher = shapes.get(settings.teacher)
        self.settings, self.slots, self.adapted = settings, slots, list(adapted)
        self.students = [modality for modality in shapes if modality != settings.teacher]
        self.weak = [modality for modality in reversed(slots) if modality != settings.teacher]  # eq. 14: face, audio
        self.adapters = nn.ModuleDict({_key(m): Adapter(shapes[m], settings) for m in self.adapted})
        self.to_teacher = nn.ModuleDict(
            {_key(m): nn.Linear(settings.width, teacher[-1]) for m in self.students if teacher}
        )
        self.student_classifiers = nn.ModuleDict({_key(m): Readout(settings.width, classes) for m in self.students})
        self.placeholders = nn.ParameterDict({_key(m): nn.Parameter(torch.zeros(width)) for m in slots})
        self.dropout = Dropout(settings.dropout)
        self.classifier = nn.Linear(settings.width + len(slots) * width, classes)

    def forward(self, batch: Batch) -> Output:
        return self.classify(batch, self.adapt(batch))

    def adapt(self, batch: Batch) -> Adapted:
        """The step that reads the features, and most of the work."""
        adapted = Adapted({}, {})
        for modality, adapter in zip(self.adapted, self.adapters.values(), strict=True):
            vector, weights = adapter(batch.float16[modality], batch.masks[modality])
            adapted.vectors[modality] = self.dropout(vector)
            if weights is not None and self.settings.fpa:
                adapted.attention[modality] = weights
        return adapted

    def classify(self, batch: Batch, adapted: Adapted) -> Output:
        students, has_features = {}, len(self.to_teacher) and (self.FUSES_FEATURES or torch.is_grad_enabled())
        for modality in self.students:
            vector, key = adapted.vectors[modality], _key(modality)
            feature = self._feature(batch, key, vector) if has_features else None
            students[modality] = StudentOutput(self.student_classifiers[key](vector), feature)
        fusion, vectors = self.fuse(batch, adapted.vectors, students)
        return Output(self.classifier(torch.cat([fusion, *vectors.values()], dim=1)), students, adapted.attention)

    def _feature(self, batch: Batch, key: str, vector: torch.Tensor) -> torch.Tensor:
        needed = batch.is_target | self.FUSES_FEATURES
        return on_rows(needed, lambda rows: self.to_teacher[key](vector[rows]))

    def fuse(
        self, batch: Batch, vectors: Vectors, students: dict[Modality, StudentOutput]
    ) -> tuple[torch.Tensor, Vectors]:
        """The parts of eq. 15: the fusion, and each slot's vector."""
        raise NotImplementedError

    def present(self, batch: Batch) -> torch.Tensor:
        """`[turns, slots]`"""
        nowhere = torch.zeros_like(batch.is_target)
        return torch.stack([batch.present(m) if m in batch.masks else nowhere for m in self.slots], dim=1)

    def filled(self, vectors: Vectors, shares: torch.Tensor) -> Vectors:
        """Each slot's vector, which gives way to its placeholder as its share, `[turns, slots]`, falls to 0."""
        placeholders = {modality: self.placeholders[_key(modality)] for modality in self.slots}
        return {
            modality: torch.lerp(placeholder, vectors.get(modality, placeholder), shares[:, slot, None])
            for slot, (modality, placeholder) in enumerate(placeholders.items())
        }


class PaperHead(FpkdNet):
    """The teacher's vector as it is, the students' at its width, eq. 14 over the dialogue, and one linear layer."""

    trains_in_threads = True
    accepted_modalities = ("text", "audio", "video")
    unused_settings = ("modality_dropout",)

    def __init__(self, shapes: Shapes, classes: int, settings: FitSettings) -> None:
        if settings.teacher != "text":
            raise FpkdError(f"The paper head's teacher is text. For {settings.teacher}, use the fpkd head.")
        width = shapes["text"][0] if "text" in shapes else settings.width
        super().__init__(shapes, self.accepted_modalities, [m for m in shapes if m != "text"], width, classes, settings)
        self.attention = DialogueAttention(width, 2 * width, settings.width, settings.attention_heads)

    def fuse(
        self, batch: Batch, vectors: Vectors, students: dict[Modality, StudentOutput]
    ) -> tuple[torch.Tensor, Vectors]:
        vectors = vectors | {m: student.feature for m, student in students.items() if student.feature is not None}
        if "text" in batch.masks:
            vectors["text"] = self.dropout(batch.vector("text"))
        vectors = self.filled(vectors, self.present(batch).float())
        return self.attention(vectors["text"], [vectors[m] for m in self.weak], visibility(batch)), vectors


class FpkdHead(FpkdNet):
    """Adds the teacher's adapter, attention over a turn's modalities, turn order, modality dropout and trust."""

    FUSES_FEATURES = False
    takes_components = True
    batches_an_epoch = 15  # it scores as well as with 8, from half as many turns a step
    trains_in_threads = True
    unused_settings = ()
    trust: torch.Tensor  # by slot: 1 in training, and lowered afterwards where dev shows that to be better

    def __init__(self, shapes: Shapes, classes: int, settings: FitSettings, slots: Sequence[Modality] = ()) -> None:
        width, heads = settings.width, settings.attention_heads
        super().__init__(shapes, slots or list(shapes), shapes, width, classes, settings)
        self.register_buffer("trust", torch.ones(len(self.slots)))
        self.own = ModalityAttention(width, heads)
        self.bias = TurnBias(heads)
        self.attention = DialogueAttention(width, len(self.weak) * width, width, heads)

    def after_training(self, dev: Iterable[tuple[Batch, torch.Tensor]]) -> dict[str, torch.Tensor]:
        """Finds each modality's trust. That acts after the adapters, so they run only once."""
        if len(self.slots) < 2:
            return {}
        held = [(replace(batch, float16={}), self.adapt(batch), labels[batch.is_target]) for batch, labels in dev]

        task, labels = TASKS[self.settings.task], torch.cat([labels for *_, labels in held]).cpu()

        def losses() -> torch.Tensor:
            logits = torch.cat([self.classify(batch, own).logits[batch.is_target] for batch, own, _ in held]).cpu()
            return task.losses(logits / task.temperature(logits, labels), labels)

        fit_trust(self.trust, losses)
        return {"trust": self.trust}

    def classify(self, batch: Batch, adapted: Adapted) -> Output:
        """Where every other modality has lost trust, a student's own classifier joins in: it never leaned on them."""
        output = super().classify(batch, adapted)
        logits, trust = output.logits, dict(zip(self.slots, self.trust, strict=True))
        for modality, student in output.students.items():
            if not self.training and (others := [trust[other] for other in batch.masks if other != modality]):
                weight = trust[modality] * (1 - torch.stack(others).max()) * batch.present(modality)
                logits = logits + weight[:, None] * student.logits
        return replace(output, logits=logits)

    def fuse(
        self, batch: Batch, vectors: Vectors, students: dict[Modality, StudentOutput]
    ) -> tuple[torch.Tensor, Vectors]:
        present = self.present(batch)
        if self.training:
            draws = torch.rand(present.shape, generator=self.generator, device=present.device)
            kept = present & (draws >= self.settings.modality_dropout)
            present = torch.where(kept.any(1, keepdim=True), kept, present)
        shares = present * self.trust
        shares = shares / shares.amax(1, keepdim=True).clamp_min(1e-9)  # a turn's only modality always counts in full
        vectors = self.filled(vectors, shares)
        # With the teacher alone this is the paper's Q and V. With more, earlier turns' voices and faces count too.
        own = self.own(torch.stack(list(vectors.values()), dim=1), shares)
        weak = [vectors[modality] for modality in self.weak]
        context = on_rows(
            batch.is_target,
            lambda rows: self.attention(own, weak, self.bias(batch, rows) if batch.has_context else None, rows),
        )
        return own + self.dropout(context), vectors


@functools.cache
def _key(modality: Modality) -> str:
    """torch refuses a key that is also one of its methods, such as `values`."""
    return f"{modality}_" if hasattr(nn.ParameterDict(), modality) else modality
