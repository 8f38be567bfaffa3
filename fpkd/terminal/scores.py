"""What `fit` and the experiments print."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fpkd.core.log import counted, speakers_line
from fpkd.terminal.summaries import extraction_tables, prediction_tables
from fpkd.terminal.tables import Cell, Interval, Spread, Table

if TYPE_CHECKING:
    from fpkd.heads.experiments.ablate import AblationResult
    from fpkd.heads.experiments.compare import Comparison, Difference
    from fpkd.heads.experiments.evaluate import Evaluation
    from fpkd.heads.experiments.runs import RunList
    from fpkd.heads.experiments.sweep import SweepResult
    from fpkd.heads.fit import FitResult
    from fpkd.heads.tasks.task import Scores
    from fpkd.synthetic.demo import DemoResult

BEST_TRIALS_SHOWN = 10


def fit_tables(result: FitResult) -> list[Table]:
    splits = {"dev": result.dev} | ({"test": result.test} if result.test else {})
    within = {name: [getattr(own, split) for split in splits] for name, own in result.datasets.items()}
    table = _score_table(splits, result.metric, result.class_counts, within)
    modalities = ", ".join(f"{modality} ({counted(turns, 'turn')})" for modality, turns in result.modalities.items())
    table.above = [
        f"{result.dataset} with the {result.encoders} encoders and the {result.head} head: {modalities}",
        f"Split: {result.split}. {speakers_line(result.speakers, result.shared_speakers, result.nameless)}",
    ]
    table.below = _seeds(result.seeds)
    for split, count in result.copies.items():
        table.below.append(f"Not scored: {counted(count, f'{split} turn')} that the head also learned from.")
    if result.students and len(result.modalities) > 1:
        students = (f"{name} {_spread(scores, result.metric)}" for name, scores in result.students.items())
        table.below.append(f"Test {_title(result.dev, result.metric)} of each student alone: {', '.join(students)}.")
    if not result.causal:
        table.below.append(
            "Not causal: a turn's prediction depends on later turns, or on other dialogues in its batch."
        )
    if paper := result.paper:
        counterpart = ""
        if paper.counterpart not in (None, paper.weighted_f1):
            counterpart = f", and {paper.counterpart:.2f} for the row like this run"
        table.below += [
            f"The paper's test weighted F1: {paper.weighted_f1:.2f} with all three modalities{counterpart}.",
            _differences(paper.differences),
        ]
    table.below.append(f"Saved in {result.run} (trained in {result.seconds:.1f} s)")
    return [table]


def demo_tables(result: DemoResult) -> list[Table]:
    (scores,) = fit_tables(result.fit)
    cache = shlex.quote(str(result.extract.cache))
    scores.below += [f"Refit without extracting again: fpkd fit --cache {cache} --modalities audio", ""]
    (turns,) = prediction_tables(dataclasses.replace(result.prediction, out=None))
    turns.below += [
        result.caveat,
        f"The run's report: {result.report}",
        f"The conversation's, with its faces and sound: {result.prediction.out}",
    ]
    return [*extraction_tables(result.extract), scores, turns]


def evaluation_tables(result: Evaluation) -> list[Table]:
    table = _score_table({"score": result.test}, result.metric, {}, {n: [own] for n, own in result.datasets.items()})
    table.above = [f"{result.run} on {result.dataset}, {result.turns}, with {', '.join(result.modalities)}"]
    table.below = _seeds(result.seeds) + ([f"Saved in {result.out}"] if result.out else [])
    return [table]


def ablation_tables(result: AblationResult) -> list[Table]:
    rows: list[list[Cell]] = [
        [
            *(row.name, "+".join(row.modalities), _spread(row.dev, result.metric)),
            *(_spread(row.test, result.metric) if row.test else None, _interval(row.difference, row.dev), row.paper),
        ]
        for row in result.rows
    ]
    split, title = "test" if result.rows[0].test else "dev", _title(result.rows[0].dev, result.metric)
    below = [*_seeds(result.seeds), *(f"Left out: {name} ({why})." for name, why in result.left_out.items())]
    if result.paper_differences:
        below.append(_differences(result.paper_differences))
    return [
        Table(
            ["row", "modalities", "dev", "test", f"{split} difference (95% interval)", "paper"],
            rows,
            [f"{title[0].upper()}{title[1:]} on {result.dataset} with the {result.head} head. Split: {result.split}."],
            [*below, f"Each row is a run in {result.folder}"],
        )
    ]


def comparison_tables(result: Comparison) -> list[Table]:
    first = result.runs[0].scores
    rows: list[list[Cell]] = [
        [str(run.run), run.seeds, *(_spread(run.scores, m) for m in first.titles), _interval(run.difference, first)]
        for run in result.runs
    ]
    return [
        Table(
            ["run", "seeds", *first.titles.values(), f"{_title(first, result.metric)} difference (95% interval)"],
            rows,
            [f"On {result.split}: {counted(result.turns, 'turn')} in {counted(result.dialogues, 'dialogue')}"],
            ["Differences are from the first run. Intervals are from a paired bootstrap over dialogues."],
        )
    ]


def sweep_tables(result: SweepResult) -> list[Table]:
    shown = [trial for place, trial in enumerate(result.trials) if place < BEST_TRIALS_SHOWN or trial.number == 1]
    rows: list[list[Cell]] = [
        [trial.number, _figure(trial.dev_score, None, result.metric), *map(_setting, trial.settings.values())]
        for trial in shown
    ]
    command = ["fpkd", "fit", *(part for name in result.datasets for part in ("--dataset", name))]
    command += [] if "+" in result.encoders else ["--encoders", result.encoders]
    command += ["--cache", str(result.cache), "--config", str(result.config)]
    return [
        Table(
            ["trial", f"dev {_plain_title(result.metric)}", *shown[0].settings],
            rows,
            [f"The best of {counted(len(result.trials), 'trial')} on {result.dataset}. Trial 1 has the defaults."],
            [f"No test turn was scored. To score the best: {shlex.join(command)}"],
        )
    ]


def run_tables(result: RunList) -> list[Table]:
    rows: list[list[Cell]] = []
    for run in result.runs:
        metric, last = run.metric, run.test or run.dev
        scores = [
            _figure(own.get(metric), own.get(f"{metric}_sd") if run.seeds > 1 else None, metric)
            for own in (run.dev, run.test or {})
        ]
        changed = " ".join(f"{name}={_setting(value)}" for name, value in run.settings.items())
        data = (run.dataset, run.encoders, "+".join(run.modalities), ",".join(run.target))
        ensemble = _figure(last.get(f"ensemble_{metric}") if run.seeds > 1 else None, None, metric)
        rows.append(
            [str(run.run), *data, run.head, run.seeds, changed or None, _plain_title(metric), *scores, ensemble]
        )
    header = ["run", "dataset", "encoders", "modalities", "target", "head", "seeds", "changed settings", "metric"]
    above = [f"{counted(len(rows), 'run')} in {result.folder}"]
    below = ["The ensemble's score is on test, or on dev where there is no test."] if rows else []
    return [Table([*header, "dev", "test", "ensemble"], rows, above, [*below, *result.unreadable.values()])]


def _score_table(
    splits: Mapping[str, Scores], metric: str, counts: Mapping[str, int], datasets: Mapping[str, list[Scores | None]]
) -> Table:
    """`datasets` has each one's scores on those splits."""
    name, last = list(splits.items())[-1]
    rows: list[list[Cell]] = [
        [title, *(_spread(scores, own) for scores in splits.values()), None, None] for own, title in last.titles.items()
    ]
    title, rows[0][-2] = _title(last, metric), last.turns
    if last.seeds > 1:
        together = (Spread(getattr(s, f"ensemble_{metric}"), None, s.DECIMALS) for s in splits.values())
        rows.append([f"{title} of the ensemble", *together, None, None])
    for dataset, own in datasets.items():
        cells = [_spread(scores, metric) if scores else None for scores in own]
        rows.append([f"{title} on {dataset}", *cells, own[-1].turns if own[-1] else None, None])
    for part, score in last.parts.items():
        for part_metric, part_title in last.PART_TITLES.items():
            found = [_spread(s, part_metric, s.parts[part]) if s.parts[part].turns else None for s in splits.values()]
            rows.append([f"{part_title} of {part}", *found, score.turns, counts.get(part)])
    return Table(["metric", *splits, f"{name} turns" if counts else "turns", "all turns"], rows)


def _spread(scores: Scores, metric: str, part: object = None) -> Spread:
    own = part or scores
    return Spread(getattr(own, metric), getattr(own, f"{metric}_sd") if scores.seeds > 1 else None, scores.DECIMALS)


def _title(scores: Scores, metric: str) -> str:
    return scores.titles.get(metric, _plain_title(metric))


def _plain_title(metric: str) -> str:
    return metric.replace("_", " ").replace("f1", "F1")


def _figure(mean: float | None, sd: float | None, metric: str) -> Spread | None:
    from fpkd.heads.tasks import TASKS

    decimals = next(task.SCORES.DECIMALS for task in TASKS.values() if metric in task.METRICS)
    return None if mean is None else Spread(mean, sd, decimals)


def _setting(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{name}={_setting(own)}" for name, own in value.items())
    return ",".join(value) if isinstance(value, tuple) else f"{value:.3g}" if isinstance(value, float) else str(value)


def _interval(difference: Difference | None, scores: Scores) -> Interval | None:
    return Interval(difference.mean, difference.low, difference.high, scores.DECIMALS) if difference else None


def _seeds(seeds: int) -> list[str]:
    return [f"Mean ± standard deviation of {seeds} seeds."] if seeds > 1 else []


def _differences(differences: list[str]) -> str:
    return f"What differs from the paper: {'; '.join(differences)}."
