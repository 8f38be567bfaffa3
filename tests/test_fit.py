"""What may and may not decide a fit's result, and what it leaves behind."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from sklearn.metrics import f1_score
from support.caches import CLASSES, make, predicted, probabilities, read_csv
from support.commands import Ran

import fpkd
from fpkd.cache.index import Source

HEADS = pytest.mark.parametrize("head", ["fpkd", "paper", "linear", "concat", "dialoguernn"])


def fit(made, cache="fpkd-cache", **settings):
    return fpkd.fit(cache=made.write(cache), **{"seeds": 1, "epochs": 3, "quiet": True} | settings)


def weights(result):
    return [path.read_bytes() for path in sorted(result.run.glob("weights/*"))]


@HEADS
def test_test_labels_change_no_weight_and_no_prediction(head):
    made = make().plant("audio")
    before = fit(made, head=head)
    made.change(made.places("test")[::2], label="a new class")
    made.change(made.places("test")[1::2], label="joy")
    after = fit(made, "other", head=head)
    assert weights(after) == weights(before)
    assert probabilities(after.run) == probabilities(before.run)
    assert after.test.weighted_f1 < before.test.weighted_f1
    assert "never predicted: a new class" in after.notices[-1]


def test_a_folds_own_test_labels_change_none_of_its_weights():
    made = make(splits=False)
    before = fit(made, folds=3)
    for place in [int(row["id"][1:]) for row in read_csv(before.run / "predictions.csv") if row["fold"] == "1"]:
        made.change([place], label=CLASSES[made.labels[place] - 1])  # each class stays on both sides
    after = fit(made, "other", folds=3)
    assert [a == b for a, b in zip(weights(after), weights(before), strict=True)] == [True, False, False]


@HEADS
def test_later_turns_change_no_earlier_prediction_and_test_features_no_weight(head):
    made = make().plant("audio")
    before = fit(made, head=head)
    later = [place for place in made.places("test") if place % 6 >= 3]
    made.change(later, speaker="somebody else")
    for values in made.values.values():
        values[later] = 5 - values[later]
    after = fit(made, "other", head=head)
    assert weights(after) == weights(before)
    assert after.causal
    old, new = probabilities(before.run), probabilities(after.run)
    assert {name for name in old if old[name] != new[name]} == {f"t{place}" for place in later}


@HEADS
def test_saved_heads_give_the_stored_predictions_whatever_their_batch_mates(head):
    made = make(5, length=150).plant("text")  # longer than a passage, and than the context
    result = fit(made, head=head, context=40)
    predict = functools.partial(predicted, result.run)
    test, stored = np.array(made.places("test")), probabilities(result.run)
    expected = [stored[f"t{place}"] for place in test]
    np.testing.assert_allclose([predict(test[[n]])[0] for n in range(0, 150, 7)], expected[::7], atol=1e-5)
    np.testing.assert_allclose(predict(np.arange(750))[test], expected, atol=1e-5)


def test_the_same_seed_gives_the_same_result_and_the_settings_file_repeats_a_run():
    state = torch.get_rng_state()
    first = fit(make(), seeds=2, beta=0.123, modalities="text,video")
    assert torch.equal(torch.get_rng_state(), state)
    assert len(set(weights(first))) == 2
    again = Ran("fit", "--config", first.run / "settings.toml", "--json").json
    assert [path.read_bytes() for path in sorted(Path(again["run"]).glob("weights/*"))] == weights(first)
    assert (again["dev"]["weighted_f1"], again["test"]["weighted_f1_sd"]) == (
        first.dev.weighted_f1,
        first.test.weighted_f1_sd,
    )
    assert weights(fpkd.fit(config=first.run / "settings.toml", seeds=1, first_seed=1)) == weights(first)[1:]


def test_a_seeds_score_pools_its_out_of_fold_predictions():
    made = make(splits=False).plant("audio", strength=0.1)
    made.change([0], label=None)
    result = fit(made, folds=5, seeds=2)
    rows = read_csv(result.run / "predictions.csv")
    by_seed = load_file(result.run / "probabilities.safetensors")["probabilities"]
    np.testing.assert_allclose(by_seed.sum(2), np.ones((2, 240)), atol=1e-5)
    assert (rows[0]["label"], rows[0]["split"], result.test.turns) == ("", "", 239)
    truth = [CLASSES.index(row["label"]) for row in rows[1:]]
    expected = [100 * f1_score(truth, seed[1:].argmax(1), average="weighted") for seed in by_seed]
    assert result.test.weighted_f1_by_seed == pytest.approx(expected)


def test_the_run_folder():
    made = make()
    made.change(made.places("test"), text="=1+1", speaker="-Anna", extra={"valence": "-0.5", "fold": "x"})
    run = fit(made).run
    assert sorted(path.name for path in run.iterdir()) == [
        *("metrics.json", "predictions.csv", "probabilities.safetensors", "run.json", "settings.toml", "weights")
    ]
    record = json.loads((run / "run.json").read_text())
    assert record["versions"]["torch"] == torch.__version__
    assert record["features"]["audio"]["fingerprint"] == fpkd.open_cache().index.columns["audio"].fingerprint
    assert record["settings"]["modalities"] == ["text", "audio", "video"]
    curve = [epoch["dev_score"] for epoch in record["heads"][0]["epochs"]]
    assert json.loads((run / "metrics.json").read_text())["dev"]["weighted_f1"] == pytest.approx(max(curve))
    row = read_csv(run / "predictions.csv")[-1]
    assert [row[c] for c in ("text", "speaker", "valence", "fold", "fold (input)")] == [
        "'=1+1",
        "'-Anna",
        "-0.5",
        "1",
        "x",
    ]


def test_an_earlier_run_is_never_overwritten_and_a_failed_one_leaves_nothing():
    assert [fit(make(10)).run.name for _ in range(2)] == ["made-fpkd-001", "made-fpkd-002"]
    with pytest.raises(fpkd.FpkdError, match="never overwrites"):
        fpkd.fit(out="runs/made-fpkd-001")
    with pytest.raises(fpkd.FpkdError, match="diverged"):
        fpkd.fit(learning_rate=1e30)
    assert len(list(Path("runs").glob("*/run.json"))) == len(list(Path("runs").iterdir())) == 2


def test_the_papers_figure_stands_only_beside_its_own_protocol():
    make().write("fpkd-cache", "meld", Source("meld", "", CLASSES, "emotion", choices={"clips": "plain"}))
    out = Ran("fit", "--set", "epochs=1", "--modalities", "text,audio", "--seeds", 2).out
    for part in ("weighted F1", "macro F1", "accuracy", "neutral", "±", "67.15", "65.20", "no video", "clips plain"):
        assert part in out
    assert fpkd.fit(epochs=1, seeds=1, folds=2).paper is None
    for source in (Source("meld", "", CLASSES, "sentiment"), Source("meld", "", CLASSES, "emotion", None, ["fewer"])):
        make().write("fpkd-cache", "meld", source)
        assert fpkd.fit(epochs=1, seeds=1).paper is None


def test_a_label_map_merges_renames_and_ignores():
    made = make().plant("text")
    counts = dict(zip(CLASSES, np.bincount(made.labels).tolist(), strict=True))
    result = fit(made, label_map="Joy = calm, neutral=calm")
    assert result.class_counts == {"anger": counts["anger"], "calm": counts["joy"] + counts["neutral"]}
    result = fpkd.fit(label_map={"joy": "ignore"}, seeds=1)
    assert (result.left_out, list(result.test.classes)) == ({"joy": counts["joy"]}, ["anger", "neutral"])
    assert result.test.turns == np.sum(made.labels[made.places("test")] != 1)
    assert fpkd.fit(config=result.run / "settings.toml").test == result.test


def test_carved_dev_turns_train_the_final_head_and_are_scored_by_one_that_did_not_see_them():
    made = make(60, modalities=["audio"], splits=False)
    held_out, taken_back = (fit(made, epochs=40, retrain=retrain) for retrain in (False, True))
    assert taken_back.dev.accuracy < 60  # the labels are random

    def accuracy_on_dev(result):
        dev = np.array(
            [int(row["id"][1:]) for row in read_csv(result.run / "predictions.csv") if row["split"] == "dev"]
        )
        return np.mean(predicted(result.run, dev).argmax(1) == made.labels[dev])

    assert accuracy_on_dev(held_out) < 0.6 < 0.9 < accuracy_on_dev(taken_back)


def test_splits_with_no_test():
    made = make()
    made.change(made.places("test"), split="train")
    assert fit(made).test is None
    assert "dev turns" in Ran("fit", "--set", "epochs=1").out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, "unknown setting 'epoch'. Did you mean 'epochs'"),
        ({"seeds": 0}, "seeds: .* greater than or equal to 1, not 0"),
        ({"head": "liner"}, "Unknown head 'liner'. Did you mean 'linear'"),
        ({"label_map": "jy=anger"}, "Did you mean 'joy'"),
        ({"label_map": "joy"}, "should read like"),
        ({"label_map": "joy=a,Joy=b"}, "maps 'joy' twice"),
        ({"width": 30}, "multiple of attention_heads"),
        ({"modalities": "video"}, "was extracted without video"),
        ({"config": "nowhere.toml"}, "Can't read nowhere.toml"),
    ],
)
def test_fit_fails(settings, message):
    with pytest.raises(fpkd.FpkdError, match=message):
        fit(make(10, modalities=["text"]), **settings)


def test_one_class_is_refused():
    made = make(10)
    made.change(range(60), label="joy")
    with pytest.raises(fpkd.FpkdError, match="needs two classes"):
        fit(made)


def test_errors_have_no_traceback_unless_asked_for():
    assert Ran("cache", "info", status=1).err.startswith("Error: There is no cache")
    assert "Traceback" in Ran("cache", "info", "--debug", status=1).err


def test_cache_info():
    made = make(10)
    made.absent = {"audio": {0, 1}}
    made.write("fpkd-cache")
    (extraction,) = Ran("cache", "info", "--json").json["extractions"]
    assert (extraction["turns"], extraction["modalities"]["audio"]["present"]) == (60, 58)
    assert "Absent in audio: not given 2" in Ran("cache", "info").out
