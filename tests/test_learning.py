"""A label planted in one place is found there. Chance is 33."""

import itertools
import json

import numpy as np
import pytest
from support.caches import PATTERNS, SHAPES, make

import fpkd
from fpkd.heads.run import Run

pytestmark = pytest.mark.parametrize("head", ["fpkd", "paper"])


def fit(made, head, **settings):
    return fpkd.fit(cache=made.write("fpkd-cache"), head=head, seeds=1, quiet=True, **settings)


def test_noise_is_not_learned(head):
    assert fit(make(200), head).test.weighted_f1 < 45


def test_a_label_in_audio_alone(head):
    assert fit(make(200).plant("audio", 1), head).test.weighted_f1 > 90


def test_a_label_in_one_region_of_one_frame_draws_fpas_weight(head):
    """The frame differs from turn to turn, and the region's other frames name a wrong class."""
    made, rng = make(600, modalities=["video"]), np.random.default_rng(1)
    video, frames = made.values["video"], rng.integers(4, size=len(made.turns))
    for turn, (frame, label) in enumerate(zip(frames, made.labels, strict=True)):
        shown = rng.integers(3, size=4)
        shown[frame] = label
        video[turn, :, 2] += PATTERNS[shown]
        video[turn, frame, 2] += PATTERNS[3]  # what tells the right frame from the others
    result = fit(made, head, epochs=30)
    assert result.test.weighted_f1 > 90

    extraction, test = fpkd.open_cache(), np.array(made.places("test"))
    weights = Run.load(result.run).predict(extraction.turns, extraction, test, attention=True).attention["video"][test]
    assert weights[np.arange(len(weights)), frames[test], 2].mean() > 5 / 16  # even attention gives 1 / 16
    assert np.mean(weights.reshape(len(weights), -1).argmax(1) == 4 * frames[test] + 2) > 0.9
    assert fpkd.fit(head=head, seeds=1, fpa=False).test.weighted_f1 < 70


def test_a_label_in_an_earlier_turn(head):
    made = make(500, length=2)
    made.plant("text", labels=np.where(np.arange(1000) % 2, 3, np.roll(made.labels, -1)))
    made.change(range(0, 1000, 2), label=None)
    assert fit(made, head).test.weighted_f1 > 90
    assert fpkd.fit(head=head, seeds=1, context=0).test.weighted_f1 < 50


def test_each_turn_may_have_another_subset_of_the_modalities(head):
    made = make(200).plant("text").plant("audio").plant("video")
    subsets = [subset for size in (0, 1, 2) for subset in itertools.combinations(SHAPES, size)]
    made.absent = {m: {turn for turn in range(1200) if m in subsets[turn % 7]} for m in SHAPES}
    assert fit(made, head).test.weighted_f1 > 90
    assert fpkd.fit(head=head, seeds=1, modalities="audio,video").test.weighted_f1 > 80


def test_the_students_move_towards_the_teacher_only_with_beta(head):
    made = make(200, modalities=["text", "audio"]).plant("text")
    made.values["audio"][:, 0] = made.values["text"].mean(1)
    made.write("fpkd-cache")

    def final_feature_loss(beta):
        run = fpkd.fit(head=head, seeds=1, beta=beta, epochs=30).run
        return json.loads((run / "run.json").read_text())["heads"][0]["epochs"][-1]["feature_loss"]

    assert final_feature_loss(1) < 0.6 * final_feature_loss(0)
