"""`ablate`, `sweep`, `compare` and `evaluate`."""

import csv
import dataclasses
import io
import json
from pathlib import Path

import numpy as np
import pytest
from support.caches import CLASSES, make, probabilities, read_csv
from support.commands import Ran

import fpkd
from fpkd.cache.index import Source
from fpkd.core.devices import describe_device
from fpkd.heads.experiments import sweep as sweeping

QUICK = {"seeds": 1, "epochs": 3, "quiet": True}
MELD = Source("meld", "", CLASSES, "emotion")


def test_ablate_gives_table_3_beside_the_papers_figures():
    make(60).plant("audio").write("fpkd-cache", "meld", MELD)
    result = fpkd.ablate(**QUICK | {"epochs": 6})
    rows = {row.name: row for row in result.rows}
    assert {name: row.paper for name, row in rows.items()} == {
        **{"all modalities": 67.15, "no audio": 66.25, "no video": 65.20, "text alone": 64.25, "audio alone": 42.56},
        **{"no FPA": 66.10, "no text": None, "video alone": None, "no distillation": None, "no context": None},
    }
    assert {name for name, row in rows.items() if row.test.weighted_f1 < 60} == {
        "no audio",
        "text alone",
        "video alone",
    }
    assert rows["no audio"].difference.high < -20
    for name, (setting, value) in {
        "no-fpa": ("fpa", False),
        "no-distillation": ("beta", 0),
        "no-context": ("context", 0),
    }.items():
        assert json.loads((result.folder / name / "run.json").read_text())["settings"][setting] == value


def test_ablate_names_the_rows_that_it_leaves_out():
    make(60, length=1, modalities=["text", "audio"]).write("fpkd-cache")
    ran = Ran("ablate", "--seeds", 2, "--set", "epochs=1", "--format", "csv")
    rows = list(csv.DictReader(io.StringIO(ran.out)))
    assert [row["row"] for row in rows] == ["all modalities", "text alone", "audio alone", "no distillation"]
    assert float(rows[1]["test difference (95% interval)"]) == pytest.approx(
        float(rows[1]["test"]) - float(rows[0]["test"]), abs=1e-3
    )
    for line in (
        "no FPA (no modality has frames and regions)",
        "no context (every dialogue is one",
    ):
        assert f"Left out: {line}" in ran.err


def test_a_sweep_resumes_and_ends_with_a_config_for_fit(monkeypatch):
    make(30, modalities=["audio"]).plant("audio", strength=0.15).write("fpkd-cache")
    whole = fpkd.sweep(trials=4, out="whole", dropout=0.25, **QUICK)
    assert len({trial.dev_score for trial in whole.trials}) > 1
    assert not {"dropout", "beta"} & whole.trials[0].settings.keys()

    scores, calls = sweeping._dev_score, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return scores(*arguments)

    monkeypatch.setattr(sweeping, "_dev_score", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fpkd.sweep(trials=4, dropout=0.25, **QUICK)
    resumed = fpkd.sweep(trials=4, dropout=0.25, **QUICK)
    assert (resumed.resumed, len(calls), resumed.trials) == (2, 5, whole.trials)
    assert fpkd.fit(config=resumed.config).dev.weighted_f1 == whole.trials[0].dev_score
    with pytest.raises(fpkd.FpkdError, match="other features, labels or settings"):
        fpkd.sweep(trials=4, out="whole", dropout=0.3, **QUICK)


def test_test_turns_decide_nothing_in_a_sweep():
    made = make(30, modalities=["audio"]).plant("audio", strength=0.15)
    before = fpkd.sweep(trials=3, cache=made.write("one"), **QUICK)
    made.change(made.places("test"), label="joy")
    made.values["audio"][made.places("test")] *= -3
    after = Ran("sweep", "--trials", 3, "--cache", made.write("two"), "--seeds", 1, "--set", "epochs=3")
    (config,) = set(Path("runs").glob("*/best.toml")) - {before.config}
    assert config.read_text() == before.config.read_text()
    assert f"--cache two --config {config}" in after.out


@pytest.fixture
def two_runs():
    make(100).plant("audio", strength=0.15).write("fpkd-cache")
    return [fpkd.fit(**QUICK, modalities=modality) for modality in ("text", "audio")]


def test_compare_matches_a_plain_bootstrap_over_dialogues(two_runs):
    _, second = fpkd.compare(*(result.run for result in two_runs)).runs
    assert second.difference.mean == pytest.approx(two_runs[1].test.weighted_f1 - two_runs[0].test.weighted_f1)
    tables = [
        [row for row in read_csv(result.run / "predictions.csv") if row["split"] == "test"] for result in two_runs
    ]
    truth, *guesses = (
        np.array([row[c] for row in t]).reshape(20, 6)
        for t, c in zip([tables[0], *tables], ["label", "emotion", "emotion"], strict=True)
    )
    draws = np.random.default_rng(5).integers(20, size=(20_000, 20))

    def weighted_f1(guess):
        total = 0
        for name in CLASSES:
            actual, claimed = truth == name, guess == name
            hits, turns, claims = (mask.sum(1)[draws].sum(1) for mask in (actual & claimed, actual, claimed))
            total += 200 * hits / (turns + claims) * turns / 120
        return total

    scores = [weighted_f1(guess) for guess in guesses]
    expected = np.percentile(np.subtract(scores[1], scores[0]), [2.5, 97.5])
    assert (second.difference.low, second.difference.high) == pytest.approx(expected, abs=0.75)
    assert dataclasses.astuple(fpkd.compare(two_runs[0].run, two_runs[0].run).runs[1].difference) == (0, 0, 0)


def test_compare_fails(two_runs):
    run = two_runs[0].run
    for other in (fpkd.fit(**QUICK, folds=2), fpkd.fit(**QUICK, label_map="joy=anger")):
        with pytest.raises(fpkd.FpkdError, match="were scored on different turns"):
            fpkd.compare(run, other.run)
    with pytest.raises(fpkd.FpkdError, match="nowhere is not a finished run"):
        fpkd.compare(run, "nowhere")
    with pytest.raises(fpkd.FpkdError, match="at least two"):
        fpkd.compare(run)


def test_the_commands_print_every_format(two_runs):
    runs = [result.run for result in two_runs]
    score = f"{two_runs[1].test.weighted_f1:.2f}"
    for form, mark in {"terminal": "bootstrap", "markdown": "|:--", "latex": r"(95\% interval)"}.items():
        out = Ran("compare", *runs, "--format", form).out
        assert mark in out
        assert score in out
    assert score in Ran("evaluate", runs[1], "--dataset", "made").out


@pytest.mark.parametrize("folds", [None, 3])
def test_evaluating_a_run_on_its_own_data_gives_its_scores(folds):
    make().plant("audio", strength=0.15).write("fpkd-cache")
    fitted = fpkd.fit(**QUICK | {"seeds": 2}, folds=folds, label_map="joy=ignore,anger=rage")
    evaluated = fpkd.evaluate(fitted.run, "made", out="again")
    assert evaluated.test.weighted_f1_by_seed == pytest.approx(fitted.test.weighted_f1_by_seed)
    assert evaluated.test.calibration_error == pytest.approx(fitted.test.calibration_error, abs=1e-3)
    assert fpkd.compare(fitted.run, "again").runs[1].difference.mean == pytest.approx(0)


@pytest.fixture
def run_and_other():
    run = fpkd.fit(cache=make().plant("audio").plant("text").write("fpkd-cache"), seeds=1).run
    return run, make(30, modalities=["audio"], splits=False, seed=1).plant("audio")


def test_evaluate_on_another_dataset_with_other_classes(run_and_other):
    run, other = run_and_other
    other.change(np.flatnonzero(other.labels == 1), label="happiness")
    other.change(range(10), label="fear")
    other.write("fpkd-cache", "other")
    with pytest.raises(fpkd.FpkdError, match=r"(?s)never learned .*fear \(10\), happiness.*--label-map"):
        fpkd.evaluate(run, "other")
    result = fpkd.evaluate(run, "other", label_map="happiness=joy,fear=ignore", out="three")
    assert (result.turns, result.test.turns, result.left_out) == ("all turns", 170, {"fear": 10})
    assert result.test.weighted_f1 > 90
    assert result.notices == [
        describe_device("auto"),
        "other has no text or video, so the run predicts without.",
        "The label map leaves out 10 turns: fear 10.",
    ]

    fpkd.evaluate(run, "other", label_map="happiness=calm,joy=calm,neutral=calm,fear=ignore", out="two")
    three = probabilities(Path("three"))
    for row in read_csv(Path("two/predictions.csv")):
        assert float(row["p_calm"]) == pytest.approx(sum(three[row["id"]][1:]), abs=1e-5)


def test_evaluate_refuses_other_encoders_and_leaves_out_turns_that_the_run_saw(run_and_other):
    run, other = run_and_other
    other.write("fpkd-cache", "other", model="another model")
    with pytest.raises(fpkd.FpkdError, match="come from other encoders than the run's: model is another model there"):
        fpkd.evaluate(run, "other")
    make().plant("audio").plant("text").write("fpkd-cache", "copy")
    assert fpkd.evaluate(run, "copy").notices == [describe_device("auto")]
    assert fpkd.evaluate(run, "copy", split="all").copies == 192
