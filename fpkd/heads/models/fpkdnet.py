"""FP-KDNet's two heads: adapters, fusion and the classifier (eq. 15 and 16), put together."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import nn

from fpkd.cache.turn import MODALITIES, Modality
from fpkd.heads.batches import Batch
from fpkd.heads.models.adapters import Adapter, Readout
from fpkd.heads.models.dropout import Drawing, Dropout
from fpkd.heads.models.fusion import DialogueAttention, ModalityAttention, TurnBias, visibility
from fpkd.heads.models.interface import Output, Shapes, StudentOutput
from fpkd.heads.settings import FitSettings

STUDENTS: tuple[Modality, ...] = ("audio", "video")


class Adapted(NamedTuple):
    vectors: dict[Modality, torch.Tensor]
    face_weights: torch.Tensor | None


class FpkdNet(Drawing):
    """What both heads have: an adapter and a classifier for each student, and a placeholder for each modality."""

    FUSES_FEATURES = True  # if not, only the loss reads the students' features, and prediction leaves them out

    def __init__(
        self, shapes: Shapes, adapted: tuple[Modality, ...], width: int, classes: int, settings: FitSettings
    ) -> None:
        super().__init__()
        students = [modality for modality in STUDENTS if modality in shapes]
        self.adapters = nn.ModuleDict(
            {m: Adapter(shapes[m], settings, is_face=m == "video") for m in adapted if m in shapes}
        )
        self.to_teacher = nn.ModuleDict(
            {m: nn.Linear(settings.width, shapes["text"][0]) for m in students if "text" in shapes}
        )
        self.student_classifiers = nn.ModuleDict({m: Readout(settings.width, classes) for m in students})
        self.placeholders = nn.ParameterDict({m: nn.Parameter(torch.zeros(width)) for m in MODALITIES})
        self.dropout = Dropout(settings.dropout)
        self.classifier = nn.Linear(settings.width + len(MODALITIES) * width, classes)

    def forward(self, batch: Batch) -> Output:
        return self.classify(batch, self.adapt(batch))

    def adapt(self, batch: Batch) -> Adapted:
        """The step that reads the features, and most of the work."""
        vectors, face_weights = {}, None
        for modality in (m for m in MODALITIES if m in self.adapters):
            vector, weights = self.adapters[modality](batch.halves[modality], batch.masks[modality])
            vectors[modality] = self.dropout(vector)
            face_weights = face_weights if weights is None else weights
        return Adapted(vectors, face_weights)

    def classify(self, batch: Batch, adapted: Adapted) -> Output:
        (vectors, face_weights), students = adapted, {}
        for modality in (m for m in STUDENTS if m in vectors):
            is_read = modality in self.to_teacher and (self.FUSES_FEATURES or torch.is_grad_enabled())
            feature = self.to_teacher[modality](vectors[modality]) if is_read else None
            students[modality] = StudentOutput(self.student_classifiers[modality](vectors[modality]), feature)
        fusion, text, audio, face = self.fuse(batch, vectors, students)
        return Output(self.classifier(torch.cat([fusion, text, audio, face], dim=1)), students, face_weights)

    def fuse(
        self, batch: Batch, vectors: dict[Modality, torch.Tensor], students: dict[Modality, StudentOutput]
    ) -> tuple[torch.Tensor, ...]:
        """The four parts of eq. 15."""
        raise NotImplementedError

    def filled(self, vectors: Mapping[Modality, torch.Tensor], shares: torch.Tensor) -> list[torch.Tensor]:
        """Text, audio and face, each giving way to its placeholder as its share, `[turns, modalities]`, falls to 0."""
        return [
            torch.lerp(self.placeholders[m], vectors.get(m, self.placeholders[m]), shares[:, place, None])
            for place, m in enumerate(MODALITIES)
        ]


class PaperHead(FpkdNet):
    """The teacher's vector as it is, the students' at its width, eq. 14 over the dialogue, and one linear layer."""

    def __init__(self, shapes: Shapes, classes: int, settings: FitSettings) -> None:
        width = shapes["text"][0] if "text" in shapes else settings.width
        super().__init__(shapes, STUDENTS, width, classes, settings)
        self.attention = DialogueAttention(width, 2 * width, settings.width, settings.attention_heads)

    def fuse(
        self, batch: Batch, vectors: dict[Modality, torch.Tensor], students: dict[Modality, StudentOutput]
    ) -> tuple[torch.Tensor, ...]:
        vectors = vectors | {m: student.feature for m, student in students.items() if student.feature is not None}
        if "text" in batch.halves:
            vectors["text"] = self.dropout(batch.halves["text"].float())
        text, audio, face = self.filled(vectors, _present(batch).float())
        return self.attention(text, torch.cat([face, audio], dim=1), visibility(batch)), text, audio, face


class FpkdHead(FpkdNet):
    """Adds an adapter for text, attention over a turn's own modalities, turn order, modality dropout and trust."""

    FUSES_FEATURES = False
    trust: torch.Tensor  # by modality: 1 in training, and lowered afterwards where dev shows that to be better

    def __init__(self, shapes: Shapes, classes: int, settings: FitSettings) -> None:
        width, heads = settings.width, settings.attention_heads
        super().__init__(shapes, MODALITIES, width, classes, settings)
        self.modality_dropout = settings.modality_dropout
        self.register_buffer("trust", torch.ones(len(MODALITIES)))
        self.own = ModalityAttention(width, heads)
        self.bias = TurnBias(heads)
        self.attention = DialogueAttention(width, 2 * width, width, heads)

    def classify(self, batch: Batch, adapted: Adapted) -> Output:
        """Where every other modality has lost trust, a student's own classifier joins in: it never leaned on them."""
        output = super().classify(batch, adapted)
        logits, trust = output.logits, dict(zip(MODALITIES, self.trust, strict=True))
        for modality, student in output.students.items():
            if not self.training and (others := [trust[other] for other in batch.masks if other != modality]):
                weight = trust[modality] * (1 - torch.stack(others).max()) * batch.present(modality)
                logits = logits + weight[:, None] * student.logits
        return output._replace(logits=logits)

    def fuse(
        self, batch: Batch, vectors: dict[Modality, torch.Tensor], students: dict[Modality, StudentOutput]
    ) -> tuple[torch.Tensor, ...]:
        present = _present(batch)
        if self.training:
            draws = torch.rand(present.shape, generator=self.generator, device=present.device)
            kept = present & (draws >= self.modality_dropout)
            present = torch.where(kept.any(1, keepdim=True), kept, present)
        shares = present * self.trust
        shares = shares / shares.amax(1, keepdim=True).clamp_min(1e-9)  # a turn's only modality always counts in full
        text, audio, face = self.filled(vectors, shares)
        # With text alone this is the paper's Q and V. With more, earlier turns' voices and faces count too.
        own = self.own(torch.stack([text, audio, face], dim=1), shares)
        context = self.attention(own, torch.cat([face, audio], dim=1), self.bias(batch))
        return own + self.dropout(context), text, audio, face


def _present(batch: Batch) -> torch.Tensor:
    """`[turns, modalities]`"""
    nowhere = torch.zeros_like(batch.is_target)
    return torch.stack([batch.present(m) if m in batch.masks else nowhere for m in MODALITIES], dim=1)
