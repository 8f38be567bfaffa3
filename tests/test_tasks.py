"""Classes, tags and continuous scores: reading them, their metrics, and every command on each."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import pearsonr
from sklearn import metrics
from sklearn.utils.class_weight import compute_class_weight
from support.caches import PATTERNS, make, read_csv
from support.commands import Ran
from support.studies import QUICK, TAGS, study

import fpkd
from fpkd import FpkdError
from fpkd.core.turns import Turn
from fpkd.heads.data.labels import Columns
from fpkd.heads.run import Run, StoredPredictions
from fpkd.heads.tasks import TASKS, task_of
from fpkd.heads.tasks.classes import Classes
from fpkd.heads.tasks.scores import Regression
from fpkd.heads.tasks.tags import Tags
from fpkd.pipeline.corpora.manifest import read_manifest
from fpkd.pipeline.corpora.subtitles import read_transcript

nan = np.nan
TARGETS = {"classes": "label", "tags": "tags", "scores": "valence,arousal"}


def columns(**cells):
    return Columns([Turn(f"t{n}", "d") for n in range(len(next(iter(cells.values()))))], cells, None)


def read(task, **cells):
    return TASKS[task].read(columns(**cells), lambda notice: None)


@pytest.mark.parametrize(
    ("cells", "task"),
    [
        ({"mood": ["joy", "anger", ""]}, "classes"),
        ({"mood": ["happy/excited", "sad/low"]}, "classes"),
        ({"sarcasm": ["0", "1", "1.0"]}, "classes"),
        ({"mood": ["joy", "joy, love", "love"]}, "tags"),
        ({"mood": ['["joy"]', "[]"]}, "tags"),
        ({"ids": ["27", "8,20", "1,4,8", "2"]}, "tags"),
        ({"joy": ["1", "0"], "love": ["FALSE", "x"]}, "tags"),
        ({"energy": ["0.1", "-0.25", "3", "1e-2", "NA"]}, "scores"),
        ({"energy": ["0,15", "-0,25", "3", "0,05"]}, "scores"),
        ({"valence": ["1", "2", "3", "4", "5"]}, "scores"),
        ({"v": ["1", "2", "3"], "a": ["2", "", "9"]}, "scores"),
    ],
)
def test_the_values_show_the_task(cells, task):
    assert task_of(columns(**cells)) == task


@pytest.mark.parametrize(
    "cells",
    [
        {"code": ["1", "2", "3", "4", "5"]},
        {"ids": ["27", "8,20", "8", "2"]},
        {"mood": ["joy", "anger"] * 20 + ["joy/anger"]},
        {"first": ["joy"], "second": ["love"]},
    ],
)
def test_values_that_leave_doubt_ask_for_the_task(cells):
    with pytest.raises(FpkdError, match="--task"):
        task_of(columns(**cells))


@pytest.mark.parametrize(
    "both",
    [
        "joy,love",
        "Joy; love",
        "love|joy",
        "joy+love",
        '["joy", "love"]',
        "['joy' 'love']",
        'c("joy", "love")',
        '{"choices": ["joy", "love"]}',
        "joy love",
    ],
)
def test_tags_are_read_however_they_are_listed(both):
    labels = read("tags", mood=[both, "joy", "love", "none", "", "joy?"])
    assert labels.names == ["joy", "love"]
    np.testing.assert_equal(labels.truth, [[1, 1], [1, 0], [0, 1], [0, 0], [nan, nan], [nan, nan]])


def test_numbered_tags_are_not_read_as_decimals():
    labels = read("tags", ids=["2,10", "2,1", "[1 10]", "2.0"])
    assert labels.names == ["1", "2", "10"]
    np.testing.assert_equal(labels.truth, [[0, 1, 1], [1, 1, 0], [1, 0, 1], [0, 1, 0]])


def test_an_empty_mark_is_a_no_only_where_nobody_wrote_one():
    np.testing.assert_equal(read("tags", a=["x", "", ""], b=["", "x", ""]).truth, [[1, 0], [0, 1], [nan, nan]])
    np.testing.assert_equal(read("tags", a=["1", "", "0"], b=["", "1", "0"]).truth, [[1, nan], [nan, 1], [0, 0]])
    with pytest.raises(FpkdError, match=r"t1 has '2' in the column b, which is neither"):
        read("tags", a=["1", "0"], b=["0", "2"])


def test_scores_are_read_as_people_write_them():
    found = read("scores", v=["3,5", "\u22122", "40 %", "", "n/a", "-"]).truth[:, 0]
    np.testing.assert_equal(found, [3.5, -2, 40, nan, nan, nan])


@pytest.mark.parametrize("cell", ["high", "3 or 4", "inf", "1,250", "-99", "999", "-9", "-1", "9"])
def test_a_cell_that_is_no_score_is_named(cell):
    with pytest.raises(FpkdError, match=f"t4 has '{cell}' in the column v"):
        read("scores", v=["1", "2", "4", "5", cell])


def test_the_metrics_of_classes_are_scikit_learns():
    rng = np.random.default_rng(0)
    truth, probabilities = rng.choice(4, 200, p=[0.6, 0.2, 0.15, 0.05]), rng.dirichlet(np.ones(4), (3, 200))
    ours = Classes(list("abcd"), micro_without=("a",)).score(np.eye(4)[truth], probabilities)
    guesses, together = probabilities.argmax(2), probabilities.mean(0).argmax(1)
    recalls = [100 * metrics.balanced_accuracy_score(truth, guess) for guess in guesses]
    micro = [100 * metrics.f1_score(truth, guess, labels=[1, 2, 3], average="micro") for guess in guesses]
    assert (ours.unweighted_accuracy, ours.micro_f1) == pytest.approx((np.mean(recalls), np.mean(micro)))
    assert ours.ensemble_weighted_f1 == pytest.approx(100 * metrics.f1_score(truth, together, average="weighted"))


def test_the_metrics_of_tags_are_scikit_learns():
    rng = np.random.default_rng(0)
    truth, probabilities = rng.random((200, 3)) < [0.5, 0.2, 0.1], rng.random((200, 3))
    thresholds = np.broadcast_to([0.5, 0.7, 0.8], (200, 3))
    ours = Tags(TAGS).score(truth.astype(np.float32), np.hstack([probabilities, thresholds])[None])
    for kind in ("micro", "macro", "weighted"):
        theirs = metrics.f1_score(truth, probabilities >= thresholds, average=kind)
        assert getattr(ours, f"{kind}_f1") == pytest.approx(100 * theirs)


def test_the_metrics_of_scores_are_scikit_learns_and_lins():
    rng = np.random.default_rng(0)
    truth = rng.normal([1e4, 0], 1, (200, 2))
    predicted = 0.5 * (truth - [1e4, 0]) + rng.normal([1e4 + 0.3, 0], 1, (200, 2))
    truth[:50, 1] = nan
    ours = Regression(["v", "a"]).score(truth, predicted[None])
    for name, x, y in [("v", truth[:, 0], predicted[:, 0]), ("a", truth[50:, 1], predicted[50:, 1])]:
        r = pearsonr(x, y)[0]
        ccc = 2 * r * x.std() * y.std() / (x.var() + y.var() + (x.mean() - y.mean()) ** 2)
        own = ours.targets[name]
        assert (own.turns, own.ccc, own.pearson, own.mae) == pytest.approx(
            (len(x), ccc, r, metrics.mean_absolute_error(x, y))
        )
    assert ours.ccc == pytest.approx((ours.targets["v"].ccc + ours.targets["a"].ccc) / 2)


def test_balanced_weights_and_their_loss_are_scikit_learns():
    rng = np.random.default_rng(0)
    labels, logits = rng.choice(3, 100, p=[0.7, 0.2, 0.1]), torch.from_numpy(rng.normal(size=(100, 3)))
    weights = Classes(TAGS).weights("balanced", np.eye(3)[labels])
    assert weights == pytest.approx(compute_class_weight("balanced", classes=np.arange(3), y=labels))
    ours = Classes.losses(logits, torch.from_numpy(labels), torch.from_numpy(weights)).mean()
    assert float(ours) == pytest.approx(metrics.log_loss(labels, logits.softmax(1), sample_weight=weights[labels]))


def test_a_weight_wins_its_class_more_turns():
    study()
    plain, weighted = (fpkd.fit(class_weights=weights, **QUICK).test for weights in (None, "joy=30"))
    assert weighted.classes["joy"].recall > plain.classes["joy"].recall
    assert weighted.classes["joy"].precision < plain.classes["joy"].precision
    with pytest.raises(FpkdError, match="Did you mean 'joy'"):
        fpkd.fit(class_weights="jo=2")


@pytest.mark.parametrize(("target", "select", "best"), [("label", "UA", max), ("arousal", "mae", min)])
def test_select_chooses_the_epoch(target, select, best):
    study(split=lambda row: ("train", "train", "dev", "test")[int(row["speaker"][1:]) % 4])
    result = fpkd.fit(target=target, select=select, modalities="words", **QUICK | {"seeds": 1})
    (head,) = Run.load(result.run).record.heads
    curve = [epoch.dev_score for epoch in head.epochs]
    assert curve[head.kept_epoch - 1] == best(curve) == pytest.approx(getattr(result.dev, result.metric), rel=0.1)
    with pytest.raises(FpkdError, match="Unknown metric for"):
        fpkd.fit(target=target, select="auc")


@pytest.mark.parametrize("task", TARGETS)
def test_every_command_follows_the_task(task):
    _, features = study()
    options = {"target": TARGETS[task], "teacher": "words", **QUICK}
    result = fpkd.fit(**options)
    metric, good = result.metric, 0.85 if task == "scores" else 75
    assert result.task == task
    assert getattr(result.test, metric) > good
    assert getattr(result.students["face"], metric) > 0.8 * good
    assert all(head.epochs[-1].feature_loss < head.epochs[0].feature_loss for head in Run.load(result.run).record.heads)

    again = fpkd.evaluate(result.run, "study", out="again")
    assert getattr(again.test, metric) == pytest.approx(getattr(result.test, metric), abs=1e-4)
    weak = fpkd.fit(epochs=1, **options | {"learning_rate": 1e-5})
    assert fpkd.compare(result.run, weak.run).runs[1].difference.high < 0
    page = Path(fpkd.report(result.run)["file"]).read_text()
    assert f"{getattr(result.test, metric):.{result.test.DECIMALS}f}" in page

    turns = fpkd.predict(result.run, "study.csv", features=features, out="out.csv").turns
    tested = [row for row in read_csv(result.run / "predictions.csv") if row["split"] == "test"]
    written = {row["id"]: row for row in read_csv(Path("out.csv"))}
    column = {"classes": "emotion", "tags": "predicted_tags", "scores": "predicted_valence"}[task]
    for row in tested:
        ours = written[row["id"]][column]
        assert float(ours) == pytest.approx(float(row[column]), abs=0.01) if task == "scores" else ours == row[column]
    by_id = {turn.id: turn for turn in turns}
    if task == "classes":
        truth, guesses = zip(*((row["label"], by_id[row["id"]].emotion) for row in tested), strict=True)
        assert result.test.ensemble_weighted_f1 == pytest.approx(
            100 * metrics.f1_score(truth, guesses, average="weighted")
        )
    for out in ("out.html", "out.jsonl", "out.csv"):
        fpkd.predict(result.run, "study.csv", features=features, out=out)
    assert (turns[0].tags or turns[0].summary.split("="))[0] in Path("out.html").read_text()

    ablation = fpkd.ablate(epochs=2, **options | {"seeds": 1})
    assert {"no FPA", "no distillation"} <= {row.name for row in ablation.rows}
    swept = fpkd.sweep(trials=2, epochs=2, **options)
    assert getattr(fpkd.fit(config=swept.config).dev, metric) == pytest.approx(swept.trials[0].dev_score)


@pytest.mark.parametrize("task", ["tags", "scores"])
def test_fpa_finds_the_telling_frame(task):
    """The other frames name a random class, and a mark tells the right one."""
    made, rng = make(300, modalities=["video"]), np.random.default_rng(1)
    frames = rng.integers(4, size=len(made.turns))
    for turn, (frame, label) in enumerate(zip(frames, made.labels, strict=True)):
        made.values["video"][turn, :, 2] += PATTERNS[np.where(np.arange(4) == frame, label, rng.integers(3, size=4))]
        made.values["video"][turn, frame, 2] += PATTERNS[3]
        made.change([turn], extra={name: str(int(label == place)) for place, name in enumerate(TAGS)})
    made.write("fpkd-cache")
    run, data = Run.load(fpkd.fit(target=TAGS, task=task, epochs=20, **QUICK | {"seeds": 1}).run), fpkd.open_cache()
    weights = run.predict(data.turns, data, attention=True).attention["video"]
    assert np.mean(weights.reshape(len(weights), -1).argmax(1) == 4 * frames + 2) > 0.8


@pytest.mark.parametrize("target", ["tags", "arousal"])
def test_the_test_split_decides_no_threshold_or_scale(target):
    def split(row):
        return ("train", "train", "dev", "test")[int(row["speaker"][1:]) % 4]

    def spoil(rows):
        return [
            row | {"tags": "joy", "arousal": 30 + n % 7} if row["split"] == "test" else row
            for n, row in enumerate(rows)
        ]

    study("one", split=split)
    study("other", split=split, change=spoil)
    one, other = (StoredPredictions.load(fpkd.fit(name, target=target, **QUICK).run) for name in ("one", "other"))
    np.testing.assert_array_equal(one.by_seed, other.by_seed)


def test_scores_may_have_empty_cells_and_stay_within_their_range():
    rows, features = study(arousal=lambda row: row["arousal"] if int(row["id"][1:]) % 3 else "")
    result = fpkd.fit(target="valence,arousal", folds=2, **QUICK)
    assert {name: own.turns for name, own in result.test.targets.items()} == {"valence": 300, "arousal": 200}
    assert result.test.targets["arousal"].ccc > 0.85
    far = {name: (ids, 50 * values) for name, (ids, values) in features.items()}
    found = [turn.scores["valence"] for turn in fpkd.predict(result.run, "study.csv", features=far).turns]
    assert (
        min(row["Valence"] for row in rows) - 1e-3
        <= min(found)
        < max(found)
        <= max(row["Valence"] for row in rows) + 1e-3
    )


def test_the_label_column_may_hold_tags_or_scores():
    study("tagged", label=lambda row: row["tags"])
    study("scored", label=lambda row: row["arousal"])
    assert fpkd.fit("tagged", task="tags", **QUICK).test.tags.keys() == set(TAGS)
    with pytest.raises(FpkdError, match="--target label"):
        fpkd.fit("scored")
    assert fpkd.fit("scored", target="label", **QUICK).test.ccc > 0.85


def test_a_label_map_merges_tags_in_fit_and_in_evaluate():
    rows, _ = study()
    merged = fpkd.fit(target="tags", label_map="love=joy,anger=ignore", **QUICK)
    assert merged.class_counts == {"joy": sum("joy" in row["tags"] or "love" in row["tags"] for row in rows)}
    later = fpkd.evaluate(fpkd.fit(target="tags", **QUICK).run, "study", label_map="love=joy,anger=ignore").test
    assert later.tags["joy"].turns == merged.test.tags["joy"].turns
    assert later.macro_f1 > 80


def test_evaluate_takes_another_datasets_column_for_a_score():
    study()
    study("other", seed=1, change=lambda rows: [{"id": row["id"], "act": row["arousal"]} for row in rows])
    run = fpkd.fit("study", target="valence,arousal", **QUICK).run
    with pytest.raises(FpkdError, match="no column 'valence'"):
        fpkd.evaluate(run, "other")
    scores = fpkd.evaluate(run, "other", target="act", label_map="act=arousal").test
    assert scores.ccc == scores.targets["arousal"].ccc > 0.85


@pytest.mark.parametrize("target", ["tags", "valence"])
def test_predictions_are_not_read_back_as_the_truth(target):
    rows, features = study()
    ids = [{"id": row["id"]} for row in rows]
    fpkd.predict(fpkd.fit(target=target, **QUICK).run, ids, features=features, out="out.csv")
    fpkd.extract("out.csv", name="back", features=features)
    with pytest.raises(FpkdError, match="no column"):
        fpkd.fit("back", target=target)
    with pytest.raises(FpkdError, match="own predictions"):
        fpkd.fit("back", target=f"predicted_{target}")
    with pytest.raises(FpkdError, match="No turn has a label"):
        fpkd.fit("back")


def test_the_command_line_fits_scores_and_lists_the_runs():
    study()
    fpkd.fit(micro_without="joy", select="micro_f1", **QUICK)
    fitted = json.loads(Ran("fit", "--target", "valence,arousal", "--set", "epochs=3", "--json").out)
    Path("runs/broken/weights").mkdir(parents=True)
    Path("runs/broken/run.json").write_text("{")
    ran = Ran("runs", "--format", "csv")
    Path("runs.csv").write_text(ran.out)
    first, second = read_csv(Path("runs.csv"))
    assert first["changed settings"] == "micro_without=joy width=32 learning_rate=0.003"
    assert (second["target"], second["changed settings"], second["metric"]) == ("valence,arousal", "epochs=3", "ccc")
    assert float(second["ensemble"]) == pytest.approx(fitted["test"]["ensemble_ccc"], abs=1e-4)
    assert "broken" in ran.err
    assert "torch" not in ran.imported


@pytest.mark.parametrize("cells", [["[1, 0, 1]", "[0, 1, 0]"], ["[1.5, 0.5]", "[2, 3]"], ['{"a": {"b": 1}}', "joy"]])
def test_vectors_and_other_structures_are_not_tags(cells):
    with pytest.raises(FpkdError, match="in the column mood, which is"):
        read("tags", mood=cells)


@pytest.mark.parametrize(
    "values", [range(1, 10), range(-1, 4), [1, 2, 3, 6, 9], [0, 50, 77, 99, 100], [-9, -3, 0, 4, 9]]
)
def test_the_end_of_a_scale_is_no_missing_code(values):
    assert read("scores", v=list(map(str, values))).truth[:, 0].tolist() == list(values)


def test_a_missing_code_is_no_class_and_can_be_named_for_scores():
    assert read("classes", code=["1", "2", "3", "99,00", "-9"]).names == ["1", "2", "3"]
    study(arousal=lambda row: row["arousal"] if int(row["id"][1:]) % 3 else "-99.0")
    with pytest.raises(FpkdError, match="--set missing=-99"):
        fpkd.fit(target="arousal")
    assert fpkd.fit(target="arousal", missing="-99", epochs=1).class_counts == {"arousal": 200}


def test_few_dialogues_give_no_interval():
    study(turns=45)
    runs = [fpkd.fit(epochs=1, seeds=1, first_seed=seed, group_by="dialogue").run for seed in range(2)]
    assert fpkd.compare(*runs).runs[1].difference.low is None


@pytest.mark.parametrize("target", ["tags", "valence,arousal"])
def test_subtitles_and_tiers_of_predictions_read_back(target):
    times = {"start": lambda row: int(row["id"][1:]), "end": lambda row: int(row["id"][1:]) + 1}
    _, features = study(turns=60, dialogue=lambda row: "talk", text=lambda row: "Well.", **times)
    run = fpkd.fit(target=target, group_by="id", epochs=2, seeds=1).run
    for out in ("out.vtt", "out.eaf"):
        first = fpkd.predict(run, "study.csv", features=features, out=out).turns[0]
    assert first.summary in Path("out.vtt").read_text()
    assert {cue.text for cue in read_transcript(Path("out.vtt")).cues} == {"Well."}
    corrected = "anger+love+glee" if target == "tags" else f"valence=1,5, {first.summary.split(', ')[1]}"
    Path("out.eaf").write_text(Path("out.eaf").read_text().replace(f">{first.summary}<", f">{corrected}<", 1))
    turns = read_manifest(Path("out.eaf"), needs_inputs=False, for_training=False).turns
    if target == "tags":
        assert (turns[0].label_cell or turns[0].label) == corrected
    else:
        assert [(t.extra.get("valence"), t.extra.get("arousal")) for t in turns[:2]] == [("1,5", None), (None, None)]
        assert turns[0].label in TAGS
