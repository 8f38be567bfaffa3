"""What `fit` and the experiments print."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING

from fpkd.core.log import counted, speakers_line
from fpkd.terminal.summaries import extraction_tables, prediction_tables
from fpkd.terminal.tables import Cell, Interval, Spread, Table

if TYPE_CHECKING:
    from fpkd.heads.experiments.ablate import AblationResult
    from fpkd.heads.experiments.compare import Comparison, Difference
    from fpkd.heads.experiments.evaluate import Evaluation
    from fpkd.heads.experiments.sweep import SweepResult
    from fpkd.heads.fit import FitResult
    from fpkd.heads.scoring.metrics import Scores
    from fpkd.synthetic.demo import DemoResult

METRICS = {
    "weighted_f1": "weighted F1",
    "macro_f1": "macro F1",
    "accuracy": "accuracy",
    "calibration_error": "calibration error",
}
BEST_TRIALS_SHOWN = 10


def fit_tables(result: FitResult) -> list[Table]:
    table = _score_table({"dev": result.dev} | ({"test": result.test} if result.test else {}), result.class_counts)
    modalities = ", ".join(f"{modality} ({counted(turns, 'turn')})" for modality, turns in result.modalities.items())
    table.above = [
        f"{result.dataset} with the {result.encoders} encoders and the {result.head} head: {modalities}",
        f"Split: {result.split}. {speakers_line(result.speakers, result.shared_speakers, result.nameless)}",
    ]
    table.below = _seeds(result.seeds)
    for split, count in result.copies.items():
        table.below.append(f"Not scored: {counted(count, f'{split} turn')} that the head also learned from.")
    if result.students:
        students = (f"{name} {_spread(scores, 'weighted_f1')}" for name, scores in result.students.items())
        table.below.append(f"Test weighted F1 of each student alone: {', '.join(students)}.")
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
    table = _score_table({"score": result.test}, {})
    table.above = [f"{result.run} on {result.dataset}, {result.turns}, with {', '.join(result.modalities)}"]
    table.below = _seeds(result.seeds) + ([f"Saved in {result.out}"] if result.out else [])
    return [table]


def ablation_tables(result: AblationResult) -> list[Table]:
    rows: list[list[Cell]] = [
        [
            *(row.name, "+".join(row.modalities), _spread(row.dev, "weighted_f1")),
            *(_spread(row.test, "weighted_f1") if row.test else None, _interval(row.difference), row.paper),
        ]
        for row in result.rows
    ]
    split = "test" if result.rows[0].test else "dev"
    below = [*_seeds(result.seeds), *(f"Left out: {name} ({why})." for name, why in result.left_out.items())]
    if result.paper_differences:
        below.append(_differences(result.paper_differences))
    return [
        Table(
            ["row", "modalities", "dev", "test", f"{split} difference (95% interval)", "paper"],
            rows,
            [f"Weighted F1 on {result.dataset} with the {result.head} head. Split: {result.split}."],
            [*below, f"Each row is a run in {result.folder}"],
        )
    ]


def comparison_tables(result: Comparison) -> list[Table]:
    rows: list[list[Cell]] = [
        [str(run.run), run.seeds, *(_spread(run.scores, name) for name in METRICS), _interval(run.difference)]
        for run in result.runs
    ]
    return [
        Table(
            ["run", "seeds", *METRICS.values(), "weighted F1 difference (95% interval)"],
            rows,
            [f"On {result.split}: {counted(result.turns, 'turn')} in {counted(result.dialogues, 'dialogue')}"],
            ["Differences are from the first run. Intervals are from a paired bootstrap over dialogues."],
        )
    ]


def sweep_tables(result: SweepResult) -> list[Table]:
    shown = [trial for place, trial in enumerate(result.trials) if place < BEST_TRIALS_SHOWN or trial.number == 1]
    rows: list[list[Cell]] = [
        [trial.number, trial.dev_weighted_f1, *(f"{value:.3g}" for value in trial.settings.values())] for trial in shown
    ]
    command = ["fpkd", "fit", "--dataset", result.dataset, "--encoders", result.encoders]
    command += ["--cache", str(result.cache), "--config", str(result.config)]
    return [
        Table(
            ["trial", "dev weighted F1", *shown[0].settings],
            rows,
            [f"The best of {counted(len(result.trials), 'trial')} on {result.dataset}. Trial 1 has the defaults."],
            [f"No test turn was scored. To score the best: {shlex.join(command)}"],
        )
    ]


def _score_table(splits: Mapping[str, Scores], counts: Mapping[str, int]) -> Table:
    name, last = list(splits.items())[-1]
    rows: list[list[Cell]] = [
        [title, *(_spread(scores, metric) for scores in splits.values()), None, None]
        for metric, title in METRICS.items()
    ]
    rows[0][-2:] = last.turns, sum(counts.values()) or None
    for label, own in last.classes.items():
        found = [(scores, scores.classes[label]) for scores in splits.values()]
        f1 = [
            Spread(c.f1, c.f1_sd if len(scores.weighted_f1_by_seed) > 1 else None) if c.turns else None
            for scores, c in found
        ]
        rows.append([f"F1 of {label}", *f1, own.turns, counts.get(label)])
    return Table(["metric", *splits, f"{name} turns" if counts else "turns", "all turns"], rows)


def _spread(scores: Scores, metric: str) -> Spread:
    return Spread(
        getattr(scores, metric), getattr(scores, f"{metric}_sd") if len(scores.weighted_f1_by_seed) > 1 else None
    )


def _interval(difference: Difference | None) -> Interval | None:
    return Interval(difference.mean, difference.low, difference.high) if difference else None


def _seeds(seeds: int) -> list[str]:
    return [f"Mean ± standard deviation of {seeds} seeds."] if seeds > 1 else []


def _differences(differences: list[str]) -> str:
    return f"What differs from the paper: {'; '.join(differences)}."
