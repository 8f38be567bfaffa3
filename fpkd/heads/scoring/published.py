"""The paper's figures, and when one may stand beside ours."""

from dataclasses import dataclass

from fpkd.cache.index import Index
from fpkd.core.modalities import Modality
from fpkd.core.turns import INPUTS
from fpkd.heads.data.labels import LABEL
from fpkd.heads.data.splits import Splits
from fpkd.heads.settings import FitSettings

# Weighted F1 on the test split: Tables 2 and 3 of Cai et al. (2024).
WEIGHTED_F1: dict[tuple[str, str | None], dict[tuple[Modality, ...], float]] = {
    ("iemocap", "6-class"): {INPUTS: 70.22},
    ("meld", "emotion"): {
        INPUTS: 67.15,
        ("text", "video"): 66.25,
        ("text", "audio"): 65.20,
        ("text",): 64.25,
        ("audio",): 42.56,
    },
}
WITHOUT_FPA = {"meld": 66.10}
DIALOGUE_RNN = {"meld": 57.03, "iemocap": 62.75}
ENCODERS = {"text": "SimCSE", "audio": "data2vec", "video": "TimeSformer"}


@dataclass(frozen=True)
class PaperFigure:
    weighted_f1: float  # FP-KDNet's, with all three modalities
    counterpart: float | None  # of the paper's row that is like this run: an ablation, or DialogueRNN
    differences: list[str]


def paper_figure(index: Index, splits: Splits, settings: FitSettings) -> PaperFigure | None:
    """None unless the protocol, the turns and the split are the paper's."""
    source, modalities = index.source, settings.modalities or ()
    figures = WEIGHTED_F1.get((source.kind, source.protocol))
    if not figures or source.deviations or settings.label_map or not splits.is_given:
        return None
    if settings.task != "classes" or not {LABEL, source.protocol}.issuperset(settings.target or ()):
        return None
    differences = ["frozen encoders"]
    for modality in modalities:
        model = index.columns[modality].fingerprint["model"]
        if modality not in ENCODERS:
            differences.append(f"{modality} added")
        elif ENCODERS[modality].lower() not in model.lower():
            differences.append(f"{model} for {ENCODERS[modality]}")
    if left_out := [modality for modality in INPUTS if modality not in modalities]:
        differences.append(f"no {' or '.join(left_out)}")
    if settings.head != "paper":
        differences.append(f"the {settings.head} head")
    if settings.teacher != "text":
        differences.append(f"{settings.teacher} as the teacher")
    if settings.class_weights:
        differences.append("class weights")
    if modalities != ("text",):
        differences += [f"{name} {choice}" for name, choice in source.choices.items()]

    counterpart = None
    if settings.head == "dialoguernn":
        counterpart = DIALOGUE_RNN[source.kind]
    elif settings.head in ("fpkd", "paper") and settings.teacher == "text" and settings.beta and settings.context:
        if settings.fpa or "video" not in modalities:
            counterpart = figures.get(modalities)
        elif modalities == INPUTS:
            counterpart = WITHOUT_FPA.get(source.kind)
    return PaperFigure(figures[INPUTS], counterpart, differences)
