"""`fpkd ablate`: the paper's Table 3, and what distillation, context and each modality add."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fpkd.cache.folder import DEFAULT_CACHE
from fpkd.cache.turn import MODALITIES, Modality
from fpkd.heads.experiments.compare import Difference, compare
from fpkd.heads.fit import FitResult, fit_problem
from fpkd.heads.metrics import Scores
from fpkd.heads.models import WITH_STUDENTS
from fpkd.heads.problem import Problem, open_problem
from fpkd.heads.runs import new_run, write_metrics
from fpkd.heads.settings import FitSettings, gather_settings
from fpkd.reporter import Reporter

SUBSETS: dict[str, tuple[Modality, ...]] = {
    "all modalities": MODALITIES,
    "no audio": ("text", "video"),
    "no video": ("text", "audio"),
    "no text": ("audio", "video"),
    "text alone": ("text",),
    "audio alone": ("audio",),
    "video alone": ("video",),
}


class Variant(NamedTuple):
    name: str
    modalities: tuple[Modality, ...]
    changes: dict[str, Any]
    obstacle: str | None


@dataclass(frozen=True)
class AblationRow:
    name: str
    modalities: tuple[Modality, ...]
    run: str  # a folder within the ablation's
    dev: Scores
    test: Scores | None
    difference: Difference | None  # from the first row
    paper: float | None


@dataclass(frozen=True)
class AblationResult:
    folder: Path
    dataset: str
    head: str
    seeds: int
    split: str
    rows: list[AblationRow]
    left_out: dict[str, str]  # rows, and why
    paper_differences: list[str]  # of the first row


def ablate(
    dataset: str | Path | None = None,
    *,
    encoders: str | Path | None = None,
    cache: str | Path = DEFAULT_CACHE,
    config: str | Path | None = None,
    out: str | Path | None = None,
    device: str = "auto",
    quiet: bool = False,
    **overrides: Any,
) -> AblationResult:
    """Takes the arguments of `fit`, and makes one run a row. The first has everything that the cache offers."""
    settings, reporter = gather_settings(config, overrides), Reporter(quiet=quiet)
    problem = open_problem(cache, dataset, encoders, settings, device, reporter)
    variants = list(_variants(problem, settings))
    with new_run(out, f"{problem.index.dataset}-ablate") as folder:
        fits: dict[str, FitResult] = {}
        for name, modalities, changes, obstacle in variants:
            if not obstacle:
                run = folder / name.replace(" ", "-").lower()
                fits[name] = fit_problem(
                    problem.only(modalities), settings.model_copy(update=changes), run, reporter, name
                )
        first = next(iter(fits.values()))
        rows = [
            AblationRow(
                name,
                tuple(fitted.modalities),
                fitted.run.name,
                fitted.dev,
                fitted.test,
                None if fitted is first else compare(first.run, fitted.run).runs[1].difference,
                fitted.paper.counterpart if fitted.paper and settings.head in WITH_STUDENTS else None,
            )
            for name, fitted in fits.items()
        ]
        left_out = {variant.name: variant.obstacle for variant in variants if variant.obstacle}
        differences = first.paper.differences if first.paper else []
        result = AblationResult(
            folder, first.dataset, settings.head, settings.seeds, first.split, rows, left_out, differences
        )
        write_metrics(folder, result)
    return result


def _variants(problem: Problem, settings: FitSettings) -> Iterator[Variant]:
    have = tuple(problem.features)

    def lacking(*needs: Modality) -> str | None:
        absent = [modality for modality in needs if modality not in have]
        return f"no {' or '.join(absent)} features" if absent else None

    for name, modalities in SUBSETS.items():
        yield Variant(name, modalities, {}, lacking(*modalities))
    no_part = None if settings.head in WITH_STUDENTS else f"the {settings.head} head has none"
    no_student = "no audio or video features" if have == ("text",) else None
    no_context = (
        "every dialogue is one turn" if len({t.dialogue for t in problem.turns}) == len(problem.turns) else None
    )
    yield Variant("no FPA", have, {"fpa": False}, no_part or lacking("video"))
    yield Variant("no distillation", have, {"beta": 0.0}, no_part or lacking("text") or no_student)
    yield Variant("no context", have, {"context": 0}, no_context)
