"""What `extract`, `predict`, the pages and the `cache` commands print."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from statistics import fmean
from typing import TYPE_CHECKING, Any

from fpkd.core.log import counted
from fpkd.terminal.tables import Cell, Table

if TYPE_CHECKING:
    from fpkd.cache.maintenance.forget import Forgetting
    from fpkd.cache.maintenance.prune import Pruning
    from fpkd.cache.maintenance.verify import Verification
    from fpkd.pipeline.extract import ExtractResult
    from fpkd.prediction.outputs import Prediction


NO_LABEL = "(no label)"
LANGUAGE = "Whisper's, from"


def extraction_tables(result: ExtractResult) -> list[Table]:
    size = f"{counted(result.turns, 'turn')}, {result.seconds:.1f} s"
    fresh = result.pending or result.encoded
    listed = [f"The absences are listed in {result.masked_list}"] if result.masked_list else []
    table = Table(
        ["modality", "to encode" if result.pending else "encoded", "reused", "absent", "empty cells"],
        [
            [
                modality,
                fresh[modality],
                result.reused[modality],
                result.missing[modality],
                result.empty_cells.get(modality) or None,
            ]
            for modality in fresh
        ],
        [f"{result.dataset} with the {result.encoders} encoders: {size}"],
        absence_lines(result.causes) + listed,
    )
    return [table]


def cache_tables(info: Mapping[str, Any]) -> list[Table]:
    sizes = {store["name"]: store["bytes"] / 1e6 for store in info["stores"]}
    tables = []
    for extraction in info["extractions"]:
        protocol = f", protocol {extraction['protocol']}" if extraction["protocol"] else ""
        modalities = extraction["modalities"]
        rows = [
            [
                name,
                m["present"],
                m["layout"],
                m["fingerprint"]["model"],
                m["fingerprint"]["precision"],
                sizes.get(m["store"], 0.0),
            ]
            for name, m in modalities.items()
        ]
        above = [
            f"--dataset {extraction['dataset']} --encoders {extraction['encoders']}",
            f"{counted(extraction['turns'], 'turn')} ({extraction['labelled']:,} labelled) in "
            f"{counted(extraction['dialogues'], 'dialogue')}{protocol}. Classes: {', '.join(extraction['classes'])}",
        ]
        below = absence_lines({name: modality["missing"] for name, modality in modalities.items()})
        tables.append(
            Table(["modality", "turns", "layout", "model", "precision", "MB in its store"], rows, above, below)
        )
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


def absence_lines(causes: Mapping[Any, Mapping[str, int]]) -> list[str]:
    return [
        f"Absent in {modality}: " + ", ".join(f"{cause} {count:,}" for cause, count in counts.items())
        for modality, counts in causes.items()
        if counts
    ]


def prediction_tables(result: Prediction) -> list[Table]:
    """Every turn or, where they went to a file, an overview."""
    turns, predicted = result.turns, "emotion" if result.task == "classes" else result.task
    dialogues = len({turn.dialogue for turn in turns})
    if result.out and (scored := [turn.scores for turn in turns if turn.scores]):
        values = {name: [own[name] for own in scored] for name in result.classes}
        table = Table(
            ["score", "mean", "lowest", "highest"], [[n, fmean(v), min(v), max(v)] for n, v in values.items()]
        )
    elif result.out:
        names = (name for turn in turns for name in turn.tags or [turn.summary or NO_LABEL])
        table = Table([predicted, "turns"], Counter(names).most_common())
    else:
        rows: list[list[Cell]] = [
            [
                *(turn.id, _time(turn.start), _time(turn.end), turn.speaker or None, turn.summary or NO_LABEL),
                *(turn.confidence, "+".join(turn.modalities), turn.transcribed_from, turn.text or None),
            ]
            for turn in turns
        ]
        header = ["id", "start", "end", "speaker", predicted, "confidence", "modalities", LANGUAGE, "text"]
        table = Table(header, rows)
    table.above = [f"{result.run}: {counted(len(turns), 'turn')} in {counted(dialogues, 'dialogue')}"]
    table.below = absence_lines({m: Counter(t.masked[m] for t in turns if m in t.masked) for m in result.modalities})
    table.below += [f"Left out {name}: {why}" for name, why in result.failed.items()]
    table.below += [f"Wrote {result.out}"] if result.out else []
    return [table]


def _time(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def report_tables(result: Mapping[str, Any]) -> list[Table]:
    return [Table([], [], [f"Wrote {result['file']}"])]


def faces_tables(result: Mapping[str, Any]) -> list[Table]:
    above = f"Wrote {result['file']}: {counted(result['turns'], 'turn')}, {result['with_face']:,} with a face"
    return [Table(["no face", "turns"], list(result["masked"].items()), [above])]
