"""The paper's figures, and when one may stand beside ours."""

from dataclasses import dataclass

from fpkd.cache.index import Index
from fpkd.cache.turn import MODALITIES, Modality
from fpkd.heads.splits import Division

# Weighted F1 on the test split: Tables 2 and 3 of Cai et al. (2024).
WEIGHTED_F1: dict[tuple[str, str | None], dict[tuple[Modality, ...], float]] = {
    ("iemocap", "6-class"): {MODALITIES: 70.22},
    ("meld", "emotion"): {
        MODALITIES: 67.15,
        ("text", "video"): 66.25,
        ("text", "audio"): 65.20,
        ("text",): 64.25,
        ("audio",): 42.56,
    },
}
ENCODERS = {"text": "SimCSE", "audio": "data2vec", "video": "TimeSformer"}


@dataclass(frozen=True)
class PaperFigure:
    weighted_f1: float  # with all three modalities
    same_modalities: float | None  # from its ablations, where the run has fewer
    differences: list[str]


def paper_figure(index: Index, division: Division, modalities: tuple[Modality, ...], head: str) -> PaperFigure | None:
    """None unless the protocol, the turns and the split are the paper's."""
    source = index.source
    figures = WEIGHTED_F1.get((source.kind, source.protocol))
    if not figures or source.deviations or not division.is_given:
        return None
    differences = ["frozen encoders"]
    for modality in modalities:
        model = index.columns[modality].fingerprint["model"]
        if ENCODERS[modality].lower() not in model.lower():
            differences.append(f"{model} for {ENCODERS[modality]}")
    if left_out := [modality for modality in MODALITIES if modality not in modalities]:
        differences.append(f"no {' or '.join(left_out)}")
    if head != "paper":
        differences.append(f"the {head} head")
    if modalities != ("text",):
        differences += [f"{name} {choice}" for name, choice in source.choices.items()]
    return PaperFigure(figures[MODALITIES], figures.get(modalities) if left_out else None, differences)
