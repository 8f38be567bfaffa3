"""Several datasets in one fit."""

from pathlib import Path

import pytest
from support.caches import make, read_csv
from support.commands import Ran
from support.studies import QUICK, study

import fpkd
from fpkd import FpkdError
from fpkd.heads.run import Run

OTHER_NAMES = {"anger": "joy", "joy": "glad", "love": "fond"}  # its joy is the first's anger
MAP = {"two": {"joy": "anger", "glad": "joy", "fond": "love"}}


@pytest.fixture
def both():
    study("one", split=lambda row: ("train", "train", "dev", "test")[int(row["speaker"][1:]) % 4])
    study("two", 150, seed=1, modalities=["text"], label=lambda row: OTHER_NAMES[row["label"]])
    return ["one", "two"]


def test_each_dataset_has_its_label_map_its_split_and_its_score(both):
    result = fpkd.fit(both, label_map=MAP, **QUICK)
    assert list(result.class_counts) == ["anger", "joy", "love"]
    assert result.modalities == {"face": 300, "words": 450}
    assert (result.speakers, result.shared_speakers) == (30, 0)
    (fold,) = Run.load(result.run).record.folds
    for name in both:
        alone = Run.load(fpkd.fit(name, epochs=1, seeds=1).run).record.folds[0]
        assert [turn for turn in fold.test if turn.startswith(name)] == [f"{name}/{turn}" for turn in alone.test]
        assert result.datasets[name].test.weighted_f1 > 75
        assert fpkd.evaluate(result.run, name).test.classes == result.datasets[name].test.classes
    assert fpkd.evaluate(result.run, both).datasets["two"].classes == result.datasets["two"].test.classes
    assert "On <bdi>two</bdi> alone" in Path(fpkd.report(result.run)["file"]).read_text()


def test_leaving_one_corpus_out_from_the_command_line(both):
    maps = ["--label-map", "two:joy=anger,glad=joy", "--label-map", "two:fond=love"]
    ran = Ran(
        "fit", "--dataset", "one", "--dataset", "two", *maps, "--group-by", "dataset", "--seeds", "1", "--out", "run"
    )
    assert "2 folds by dataset" in ran.out
    assert "weighted F1 on two" in ran.out
    for fold, name in zip(Run.load("run").record.folds, both, strict=True):
        assert {turn.split("/")[0] for turn in fold.test} == {name}
        assert not any(turn.startswith(name) for turn in (*fold.train, *fold.dev))
    assert len(read_csv(Path("run/predictions.csv"))) == 450


def test_folds_divide_each_dataset_and_the_experiments_follow(both):
    options = {"target": "arousal", "folds": 2, "epochs": 2, "seeds": 1}
    result = fpkd.fit(both, **options)
    assert [own.test.turns for own in result.datasets.values()] == [300, 150]
    assert all({turn[:3] for turn in fold.test} == {"one", "two"} for fold in Run.load(result.run).record.folds)
    assert fpkd.sweep(both, trials=1, **options).datasets == both
    assert fpkd.ablate(both, modalities="words", **options).rows[0].test.turns == 450


def test_a_turn_that_another_dataset_trains_on_is_not_scored():
    study("one", 90, split=lambda row: "train")
    study("two", 90, split=lambda row: "test")
    study("three", 30, seed=1, split=lambda row: "test")
    result = fpkd.fit(["one", "two", "three"], epochs=1, seeds=1)
    assert (result.copies, result.test.turns, result.datasets["two"].test) == ({"test": 90}, 30, None)


def test_what_cannot_be_joined_is_refused(both):
    assert any("glad" in notice and "--label-map" in notice for notice in fpkd.fit(both, epochs=1, seeds=1).notices)
    with pytest.raises(FpkdError, match="names one twice"):
        fpkd.fit(["one", "one"])
    with pytest.raises(FpkdError, match="Unknown dataset in the label map 'tow'"):
        fpkd.fit(both, label_map="tow:glad=joy")
    with pytest.raises(FpkdError, match="Unknown class of one in the label map 'glad'"):
        fpkd.fit(both, label_map="one:glad=joy")
    study("percent", 30, seed=3, arousal=lambda row: 20 * row["arousal"])
    with pytest.raises(FpkdError, match="Put the datasets on one scale"):
        fpkd.fit(["one", "percent"], target="arousal")
    for name in ("a", "b"):
        make(modalities=["text"]).write("fpkd-cache", name, model=name)
    with pytest.raises(FpkdError, match="text features of a and b were made differently: model is a and b"):
        fpkd.fit(["a", "b"])


def test_forget_finds_a_joined_run_by_the_speakers_own_name(both):
    study("three", 30, seed=2)
    run = fpkd.fit(both, epochs=1, seeds=1).run
    assert fpkd.cache_forget(speaker="s3", dataset="two").runs == [run]
    assert fpkd.cache_forget(speaker="s1", dataset="three").runs == []
