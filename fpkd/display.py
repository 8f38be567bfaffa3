"""Results as the terminal shows them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from fpkd.reporter import counted

if TYPE_CHECKING:
    from fpkd.heads.fit import FitResult
    from fpkd.pipeline.extract import ExtractResult
    from fpkd.synthetic.demo import DemoResult


def show_extraction(result: ExtractResult) -> None:
    print(
        f"{result.dataset} with the {result.encoders} encoders: {counted(result.turns, 'turn')}, {result.seconds:.1f} s"
    )
    fresh = result.pending or result.encoded
    _table(
        ["modality", "to encode" if result.pending else "encoded", "reused", "masked"],
        ([m, *(f"{counts[m]:,}" for counts in (fresh, result.reused, result.missing))] for m in result.encoded),
    )
    for modality, causes in result.causes.items():
        if causes:
            print(f"Masked in {modality}: {_causes(causes)}")
    if result.masked_list:
        print(f"The masked turns are listed in {result.masked_list}")


def show_fit(result: FitResult) -> None:
    modalities = ", ".join(f"{modality} ({counted(turns, 'turn')})" for modality, turns in result.modalities.items())
    print(f"{result.dataset} with the {result.encoders} encoders and the {result.head} head: {modalities}")
    overlap = f"{result.shared_speakers} of {result.speakers} speakers are on both sides"
    print(
        f"Split: {result.split}. {overlap if result.speakers else 'Speakers are not known, and may be on both sides'}."
    )

    def spread(mean: float, sd: float) -> str:
        return f"{mean:.2f} ± {sd:.2f}" if result.seeds > 1 else f"{mean:.2f}"

    splits = {name: scores for name, scores in (("dev", result.dev), ("test", result.test)) if scores}
    _table(
        ["", "turns", "weighted F1", "macro F1", "accuracy"],
        (
            [
                *(name, f"{s.turns:,}", spread(s.weighted_f1, s.weighted_f1_sd)),
                *(spread(s.macro_f1, s.macro_f1_sd), spread(s.accuracy, s.accuracy_sd)),
            ]
            for name, s in splits.items()
        ),
    )
    last, scores = splits.popitem()
    _table(
        ["class", "all turns", f"{last} turns", f"{last} F1"],
        (
            [name, f"{result.class_counts[name]:,}", f"{c.turns:,}", spread(c.f1, c.f1_sd) if c.turns else "-"]
            for name, c in scores.classes.items()
        ),
    )
    if result.seeds > 1:
        print(f"Mean ± standard deviation of {result.seeds} seeds.")
    if paper := result.paper:
        ablation = f", and {paper.same_modalities:.2f} with these" if paper.same_modalities else ""
        print(f"The paper's test weighted F1: {paper.weighted_f1:.2f} with all three modalities{ablation}.")
        print(f"This run differs from it: {'; '.join(paper.differences)}.")
    print(f"Saved in {result.run} ({result.seconds:.1f} s)")


def show_demo(result: DemoResult) -> None:
    show_extraction(result.extract)
    show_fit(result.fit)
    print(
        f"\n{result.caveat}\nRefit without extracting again: fpkd fit --cache {result.extract.cache} --modalities audio"
    )


def show_cache(info: Mapping[str, Any]) -> None:
    print(f"{info['cache']}: {info['bytes'] / 1e6:,.1f} MB of features, format {info['format']}")
    sizes = {store["name"]: store["bytes"] for store in info["stores"]}
    for extraction in info["extractions"]:
        protocol = f", protocol {extraction['protocol']}" if extraction["protocol"] else ""
        print(f"\n--dataset {extraction['dataset']} --encoders {extraction['encoders']}")
        print(
            f"{counted(extraction['turns'], 'turn')} ({extraction['labelled']:,} labelled) in "
            f"{counted(extraction['dialogues'], 'dialogue')}, {len(extraction['classes'])} classes{protocol}"
        )
        modalities = extraction["modalities"]
        _table(
            ["modality", "turns", "model", "precision", "store's MB"],
            (
                [
                    *(name, f"{m['present']:,}", m["fingerprint"]["model"], m["fingerprint"]["precision"]),
                    f"{sizes.get(m['store'], 0) / 1e6:,.1f}",
                ]
                for name, m in modalities.items()
            ),
        )
        for name, modality in modalities.items():
            if modality["missing"]:
                print(f"Masked in {name}: {_causes(modality['missing'])}")
    for store in info["stores"]:
        if not store["in_use"]:
            print(f"In no finished extraction: features/{store['name']} ({store['bytes'] / 1e6:,.1f} MB)")


def _causes(causes: Mapping[str, int]) -> str:
    return ", ".join(f"{cause} {count:,}" for cause, count in causes.items())


def _table(header: list[str], rows: Iterable[list[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for place, title in enumerate(header):
        table.add_column(title, justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)  # a label such as [noise] is text
