"""What the default head promises, on generated features whose answer is known."""

import dataclasses

import numpy as np
from sklearn.metrics import f1_score
from support.caches import CLASSES, PATTERNS, make

import fpkd
from fpkd.heads.run import Run


def fit(made=None, **settings):
    return fpkd.fit(cache=made.write("fpkd-cache") if made else "fpkd-cache", **{"seeds": 1, "quiet": True} | settings)


def test_a_useless_modality_does_not_hurt():
    made = make(2000, length=5).plant("audio", strength=0.12)
    made.change(range(3000, 10000), split="test")  # enough to tell one point
    fused, alone = fit(made, seeds=2), fit(modalities="audio", seeds=2)
    print(fused.test.weighted_f1, alone.test.weighted_f1)
    assert 70 < alone.test.weighted_f1 < 95
    assert fused.test.weighted_f1 >= alone.test.weighted_f1 - 1


def test_it_still_works_when_any_one_modality_is_absent():
    made = make(200).plant("text", strength=1).plant("audio", strength=0.25).plant("video", strength=0.1)
    run = fit(made).run
    for left in ("audio,video", "text,video", "text,audio"):
        assert fpkd.evaluate(run, "made", modalities=left).test.weighted_f1 > 90


def test_probabilities_are_calibrated():
    made = make(800, length=5, modalities=["audio"]).plant("audio", strength=0.06)
    result = fit(made, label_smoothing=0.6)  # which alone would leave them far too flat
    assert 50 < result.test.accuracy < 80
    assert result.test.calibration_error < 6


def test_students_score_higher_with_a_strong_teacher_when_labels_are_few():
    """Eight emotions lie on a circle, which text shows cleanly, and audio and face under noise. Of the 120
    labels to learn from, 40% are drawn at random, as if the raters had disagreed."""
    labelled, wrong = 120, 0.4
    made, rng = make(1000, length=1), np.random.default_rng(1)
    emotions = rng.integers(8, size=1000)
    circle = 1.4 * np.c_[np.cos(emotions * np.pi / 4), np.sin(emotions * np.pi / 4)]
    for modality, strength in {"text": 3, "audio": 0.5, "video": 0.25}.items():
        values = made.values[modality]
        values += strength * (circle @ PATTERNS[:2]).reshape(1000, *[1] * (values.ndim - 2), -1)
    for place, emotion in enumerate(emotions):
        label = rng.integers(8) if place < labelled and rng.random() < wrong else emotion
        made.change([place], label=str(label), split="train" if place < labelled else "test")
    taught, untaught = fit(made, seeds=5).students, fit(seeds=5, beta=0).students
    for name in ("audio", "video"):
        scores = [(students[name].weighted_f1, students[name].weighted_f1_sd) for students in (taught, untaught)]
        print(name, "with and without distillation:", np.round(scores, 1).tolist())
        assert scores[0][0] - scores[1][0] > scores[0][1] + scores[1][1]


def test_long_dialogues_with_lasting_moods_come_close_to_the_best_possible():
    """Each speaker's mood is a Markov chain, so the forward algorithm gives the best causal guess."""
    length, stay, strength = 200, 0.95, 0.07
    made, rng = make(40, length, modalities=["text"]), np.random.default_rng(1)
    moves = np.full((3, 3), (1 - stay) / 2) + np.eye(3) * (stay - (1 - stay) / 2)
    moods, beliefs, best = {}, {}, []
    for place, turn in enumerate(made.turns):
        who = turn.dialogue, rng.integers(2)
        mood = moods[who] = made.labels[place] = rng.choice(3, p=moves[moods[who]] if who in moods else None)
        made.turns[place] = dataclasses.replace(turn, speaker=str(who), label=CLASSES[mood])
        made.values["text"][place] += strength * PATTERNS[mood]
        evidence = np.exp(strength * PATTERNS[:3] @ made.values["text"][place].sum(0))
        belief = (beliefs.get(who, np.ones(3)) @ moves) * evidence
        beliefs[who] = belief / belief.sum()
        best.append(belief.argmax())
    test = made.places("test")
    ceiling = 100 * f1_score(made.labels[test], np.array(best)[test], average="weighted")
    ours, alone = fit(made).test.weighted_f1, fit(context=0).test.weighted_f1
    print(f"best possible {ceiling:.1f}, the default head {ours:.1f}, with no context {alone:.1f}")
    assert alone < ceiling - 15
    assert ours > ceiling - 3


def test_a_head_that_trained_on_single_turns_is_not_swayed_by_a_dialogue():
    run = Run.load(fit(make(150, length=1, modalities=["text"]).plant("text"), epochs=2).run)
    data = fpkd.open_cache()
    together = [dataclasses.replace(turn, dialogue="one") for turn in data.turns]
    np.testing.assert_array_equal(run.predict(together, data).mean, run.predict(data.turns, data).mean)
