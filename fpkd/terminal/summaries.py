"""What `extract` and the `cache` commands print."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fpkd.reporter import counted
from fpkd.terminal.tables import Table

if TYPE_CHECKING:
    from fpkd.cache.forget import Forgetting
    from fpkd.cache.prune import Pruning
    from fpkd.cache.verify import Verification
    from fpkd.pipeline.extract import ExtractResult


def extraction_tables(result: ExtractResult) -> list[Table]:
    size = f"{counted(result.turns, 'turn')}, {result.seconds:.1f} s"
    fresh = result.pending or result.encoded
    listed = [f"The masked turns are listed in {result.masked_list}"] if result.masked_list else []
    table = Table(
        ["modality", "to encode" if result.pending else "encoded", "reused", "masked"],
        [[modality, fresh[modality], result.reused[modality], result.missing[modality]] for modality in fresh],
        [f"{result.dataset} with the {result.encoders} encoders: {size}"],
        masked_lines(result.causes) + listed,
    )
    return [table]


def cache_tables(info: Mapping[str, Any]) -> list[Table]:
    sizes = {store["name"]: store["bytes"] / 1e6 for store in info["stores"]}
    tables = []
    for extraction in info["extractions"]:
        protocol = f", protocol {extraction['protocol']}" if extraction["protocol"] else ""
        modalities = extraction["modalities"]
        rows = [
            [name, m["present"], m["fingerprint"]["model"], m["fingerprint"]["precision"], sizes.get(m["store"], 0.0)]
            for name, m in modalities.items()
        ]
        above = [
            f"--dataset {extraction['dataset']} --encoders {extraction['encoders']}",
            f"{counted(extraction['turns'], 'turn')} ({extraction['labelled']:,} labelled) in "
            f"{counted(extraction['dialogues'], 'dialogue')}{protocol}. Classes: {', '.join(extraction['classes'])}",
        ]
        below = masked_lines({name: modality["missing"] for name, modality in modalities.items()})
        tables.append(Table(["modality", "turns", "model", "precision", "MB in its store"], rows, above, below))
    total = f"{info['cache']}: {info['bytes'] / 1e6:,.1f} MB of features in format {info['format']}"
    unused = [[f"features/{store['name']}", sizes[store["name"]]] for store in info["stores"] if not store["in_use"]]
    return [*tables, Table(["in no finished extraction", "MB"], unused, [total], _unfinished(info["unfinished"]))]


def verification_tables(result: Verification) -> list[Table]:
    checked = f"{counted(result.shards, 'shard')} of {counted(result.indexes, 'extraction')}"
    above = [f"{result.cache}: checked {checked}, and found {counted(len(result.faults), 'fault')}."]
    return [Table(["file", "fault"], list(result.faults.items()), above, _unfinished(result.unfinished))]


def pruning_tables(result: Pruning | Forgetting) -> list[Table]:
    rows = [(folder, r.files, r.features, r.bytes / 1e6) for folder, r in result.removals.items()]
    size = f"about {sum(row[3] for row in rows):,.1f} MB"
    above = f"Deleted {size}." if result.deleted else f"Nothing has been deleted. With --delete, {size} would go."
    return [
        Table(
            ["folder", "whole files", "features", "MB"],
            rows,
            [above if rows else "There is nothing to delete."],
            result.notices,
        )
    ]


def forgetting_tables(result: Forgetting) -> list[Table]:
    turns = [(index, count, result.masked[index]) for index, count in result.turns.items()]
    if not (turns or result.removals or result.runs):
        return []
    runs = "These runs hold or learned from their turns. Delete and refit them:" if result.runs else "No run to refit."
    return [
        Table(["index", "their turns", "other turns that lose a feature"], turns),
        *pruning_tables(result),
        Table(["run"], [[str(run)] for run in result.runs], [runs]),
    ]


def export_tables(export: Mapping[str, Any]) -> list[Table]:
    rows = [[name, " x ".join(map(str, shape))] for name, shape in export["arrays"].items()]
    return [Table(["array", "shape"], rows, [f"Wrote {export['file']}"])]


def _unfinished(names: list[str]) -> list[str]:
    return [f"Unfinished: {name}" for name in names]


def masked_lines(causes: Mapping[Any, Mapping[str, int]]) -> list[str]:
    return [
        f"Masked in {modality}: " + ", ".join(f"{cause} {count:,}" for cause, count in counts.items())
        for modality, counts in causes.items()
        if counts
    ]
