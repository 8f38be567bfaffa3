"""`fpkd ablate`: the paper's Table 3, and what distillation, context and each modality add."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from fpkd.cache.folder import DEFAULT_CACHE
from fpkd.cache.joined import Datasets
from fpkd.core.log import Log
from fpkd.core.modalities import Modality
from fpkd.heads.data.dataset import FitData, open_data
from fpkd.heads.experiments.compare import Difference, compare
from fpkd.heads.fit import FitResult, fit_data
from fpkd.heads.models import unused_settings
from fpkd.heads.run import new_folder, write_metrics
from fpkd.heads.settings import FitSettings, gather_settings
from fpkd.heads.tasks.task import Scores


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
    metric: str
    seeds: int
    split: str
    rows: list[AblationRow]
    left_out: dict[str, str]  # rows, and why
    paper_differences: list[str]  # of the first row


def ablate(
    dataset: Datasets | None = None,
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
    settings, log = gather_settings(config, overrides), Log(quiet=quiet)
    data = open_data(cache, dataset, encoders, settings, device, log).keeping()
    variants = list(_variants(data, settings))
    with new_folder(out, f"{data.index.dataset}-ablate") as folder:
        fits: dict[str, FitResult] = {}
        for name, modalities, changes, obstacle in variants:
            if not obstacle:
                run = folder / name.replace(" ", "-").lower()
                fits[name] = fit_data(
                    replace(data, modalities=modalities), settings.model_copy(update=changes), run, log, name
                )
        first = next(iter(fits.values()))
        is_like_paper = first.metric == "weighted_f1" and "beta" not in unused_settings(settings.head)
        rows = [
            AblationRow(
                name,
                tuple(fitted.modalities),
                fitted.run.name,
                fitted.dev,
                fitted.test,
                None if fitted is first else compare(first.run, fitted.run).runs[1].difference,
                fitted.paper.counterpart if fitted.paper and is_like_paper else None,
            )
            for name, fitted in fits.items()
        ]
        left_out = {variant.name: variant.obstacle for variant in variants if variant.obstacle}
        differences = first.paper.differences if first.paper else []
        result = AblationResult(
            folder, first.dataset, settings.head, first.metric, settings.seeds, first.split, rows, left_out, differences
        )
        write_metrics(folder, result)
    return result


def _variants(data: FitData, settings: FitSettings) -> Iterator[Variant]:
    have = data.modalities
    yield Variant("all modalities", have, {}, None)
    for modality in have if len(have) > 2 else ():
        yield Variant(f"no {modality}", tuple(other for other in have if other != modality), {}, None)
    for modality in have if len(have) > 1 else ():
        yield Variant(f"{modality} alone", (modality,), {}, None)

    def obstacle(setting: str, is_idle: bool, why: str) -> str | None:
        return (
            f"the {settings.head} head has none"
            if setting in unused_settings(settings.head)
            else why
            if is_idle
            else None
        )

    has_tokens = any(data.index.columns[modality].layout == "tokens" for modality in have)
    is_untaught = settings.teacher not in have or len(have) == 1
    are_alone = len({turn.dialogue for turn in data.turns}) == len(data.turns)
    yield Variant("no FPA", have, {"fpa": False}, obstacle("fpa", not has_tokens, "no modality has frames and regions"))
    yield Variant(
        "no distillation",
        have,
        {"beta": 0.0},
        obstacle("beta", is_untaught, f"it needs {settings.teacher} and a student"),
    )
    yield Variant("no context", have, {"context": 0}, obstacle("context", are_alone, "every dialogue is one turn"))
