"""The learned equations against small calculations in numpy. Eq. 1 to 7 are with the prompts, encoders and faces."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from fpkd.core.features import Features
from fpkd.core.modalities import Origin
from fpkd.core.turns import Turn
from fpkd.heads.data.batches import Dialogues
from fpkd.heads.data.scaling import fit_scaler, standardised
from fpkd.heads.models import head_class
from fpkd.heads.models.fpa import FacialPerceptionAttention
from fpkd.heads.models.fusion import DialogueAttention, visibility
from fpkd.heads.models.interface import Shape
from fpkd.heads.models.layers import Dropout
from fpkd.heads.scoring.metrics import calibration_error
from fpkd.heads.settings import FitSettings
from fpkd.heads.tasks.classes import Classes
from fpkd.heads.training.calibration import fit_temperature, fit_trust
from fpkd.heads.training.distillation import losses
from fpkd.heads.training.optimiser import learning_rate

SETTINGS = FitSettings(width=8, attention_heads=2, alpha=0.7, beta=0.2, label_smoothing=0)
SHAPES = {"text": (2, 12), "audio": (3, 8), "video": (4, 4, 6)}
DIALOGUE = "aaabb"
HAS = {"text": [1, 1, 0, 1, 1], "audio": [1, 0, 1, 1, 1], "video": [1, 1, 1, 0, 1]}
TARGETS = [0, 1, 2, 4]


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum()


def array(tensor):
    return tensor.detach().double().numpy()


def randomised(module):
    torch.manual_seed(0)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return module.eval()


@pytest.fixture
def batch():
    torch.manual_seed(1)
    features = {m: (torch.randn(5, *shape), torch.tensor(HAS[m], dtype=bool)) for m, shape in SHAPES.items()}
    features["text"] = features["text"][0][:, 0], features["text"][1]
    features["video"] = features["video"][0], features["video"][1][:, None].repeat(1, 4)
    turns = [Turn(str(number), dialogue) for number, dialogue in enumerate(DIALOGUE)]
    readers = {modality: lambda rows, own=own: (own[0][rows], own[1][rows]) for modality, own in features.items()}
    dialogues = Dialogues(turns, readers, SETTINGS, torch.device("cpu"))
    return dialogues.batch(dialogues.passages(np.array(TARGETS)))


def origin(kind):
    return Origin({"modality": kind}, {}, {})


def head(name):
    shapes = {m: Shape.of(sizes, origin(m)) for m, sizes in {"text": (12,), "audio": (3, 8), "video": (4, 6)}.items()}
    return randomised(head_class(name)(shapes, 3, SETTINGS))


def attended(attention, strong, weak):
    """Eq. 12 to 14, one turn and one attention head at a time."""
    wq, wk, wv, wo = (array(part.weight).T for part in (attention.query, attention.key, attention.value, attention.out))
    rows = []
    for turn, dialogue in enumerate(DIALOGUE):
        seen = [other for other in range(turn + 1) if DIALOGUE[other] == dialogue]
        heads = [
            softmax((strong[turn] @ wq[:, own]) @ (weak[seen] @ wk[:, own]).T / 2) @ (strong[seen] @ wv[:, own])
            for own in (slice(0, 4), slice(4, 8))
        ]
        rows.append(np.concatenate(heads) @ wo)
    return np.array(rows)


def test_eq_8_fpa():
    fpa, tokens = randomised(FacialPerceptionAttention(2, 5)), torch.randn(2, 3, 2, 5)
    shares, weights = fpa(tokens, torch.tensor([[True, False, True], [False] * 3]))
    places = [(frame, region) for frame in (0, 2) for region in (0, 1)]
    query, bias, own = fpa.gain * array(fpa.query), array(fpa.bias), array(tokens[0])
    expected = softmax(np.array([query[region] @ own[frame, region] + bias[region] for frame, region in places]))
    assert [weights[0][place].item() for place in places] == pytest.approx(expected, abs=1e-6)
    assert array(shares[0].sum(0)) == pytest.approx(expected @ [own[place] for place in places], abs=1e-6)
    assert not weights[0, 1].any()
    assert not weights[1].any()


@pytest.mark.parametrize("name", ["fpkd", "paper"])
def test_eq_9_to_11_the_loss(batch, name):
    module, labels = head(name), [2, 0, 1, 0, 1]
    output = module(batch)

    def cross_entropy(logits, turns):
        return np.mean([-np.log(softmax(array(logits)[turn])[labels[turn]]) for turn in turns])

    def squared_error(student, turns):
        return np.mean([np.mean((array(student.feature) - array(batch.values["text"]))[turn] ** 2) for turn in turns])

    audio, video = output.students["audio"], output.students["video"]
    l_cls = cross_entropy(output.logits, TARGETS) + cross_entropy(audio.logits, [0, 2, 4])
    l_cls += cross_entropy(video.logits, TARGETS)
    l_feat = squared_error(audio, [0, 4]) + squared_error(video, [0, 1, 4])
    ours = [value.item() for value in losses(output, batch, torch.tensor(labels), module.settings)]
    assert ours == pytest.approx([0.7 * l_cls + 0.2 * l_feat, l_cls, l_feat], rel=1e-5)


def test_eq_12_to_14_the_fusion(batch):
    attention, strong, weak = randomised(DialogueAttention(6, 10, 8, 2)), torch.randn(5, 6), torch.randn(5, 10)
    expected = attended(attention, array(strong), array(weak))
    np.testing.assert_allclose(array(attention(strong, [weak], visibility(batch))), expected, atol=1e-5)


def test_eq_15_and_16_the_classifier(batch):
    paper = head("paper")
    output = paper(batch)
    vectors = {"text": batch.values["text"]} | {m: student.feature for m, student in output.students.items()}
    text, audio, face = (np.where(np.c_[HAS[m]], array(vectors[m]), array(paper.placeholders[m])) for m in HAS)
    final = np.hstack([attended(paper.attention, text, np.hstack([face, audio])), text, audio, face])
    expected = final @ array(paper.classifier.weight).T + array(paper.classifier.bias)
    np.testing.assert_allclose(array(output.logits), expected, atol=1e-5)


def test_the_teacher_is_the_mean_of_the_layers_standardised_on_train():
    values = np.random.default_rng(0).normal(3, 2, (300, 2, 5)).astype(np.float16)
    mask = np.ones((300, 2), bool)
    mask[7] = False
    features = Features(values, mask)
    teacher, present = standardised(origin("text"), fit_scaler(origin("text"), features.rows, np.arange(200)), features)
    mean = values.astype(float).mean(1)
    train = np.delete(mean[:200], 7, axis=0)
    expected = (mean - train.mean(0)) / train.std(0)
    np.testing.assert_allclose(array(teacher)[present], np.delete(expected, 7, axis=0), atol=2e-3)


def test_warm_up():
    rates = [learning_rate(progress, FitSettings(learning_rate=2)) for progress in (0, 0.05, 0.1, 0.55, 1)]
    assert rates == pytest.approx([0, 1, 2, 1, 0])


def test_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    truth, by_seed = rng.integers(3, size=50), [rng.integers(classes, size=50) for classes in (2, 3, 4)]
    ours = Classes(list("abcde")).score(np.eye(5)[truth], np.eye(5)[by_seed])
    weighted, macro = (
        [100 * metrics.f1_score(truth, guess, average=kind) for guess in by_seed] for kind in ("weighted", "macro")
    )
    assert (ours.weighted_f1, ours.weighted_f1_sd) == pytest.approx((np.mean(weighted), np.std(weighted, ddof=1)))
    assert ours.macro_f1 == pytest.approx(np.mean(macro))
    assert ours.accuracy == pytest.approx(np.mean([100 * metrics.accuracy_score(truth, guess) for guess in by_seed]))
    assert ours.classes["b"].f1 == pytest.approx(np.mean([100 * metrics.f1_score(truth == 1, g == 1) for g in by_seed]))
    assert ours.classes["b"].turns == np.sum(truth == 1)


def test_calibration_error():
    probabilities = np.array([[0.95, 0.05], [0.07, 0.93], [0.62, 0.38], [0.34, 0.66]])
    # Two turns at 0.94 with one right, and two at 0.64 with both right.
    assert calibration_error(np.array([0, 0, 0, 1]), probabilities) == pytest.approx(100 * (0.44 + 0.36) / 2)


def test_the_temperature_undoes_overconfidence_and_a_small_perfect_dev_gives_no_certainty():
    torch.manual_seed(0)
    logits = 2 * torch.randn(5000, 4)
    assert fit_temperature(3 * logits, torch.multinomial(logits.softmax(1), 1)[:, 0]) == pytest.approx(3, rel=0.06)
    perfect = 4 * torch.eye(3).repeat(3, 1)
    confidence = (perfect / fit_temperature(perfect, torch.arange(9) % 3)).softmax(1).max()
    assert confidence.item() == pytest.approx((9 + 1 / 3) / 10, abs=0.01)


def test_dialoguernn_one_turn_at_a_time():
    recurrence, speakers = head("dialoguernn").recurrences[0], [0, 1, 0, 2]
    turns, zero = torch.randn(4, 8), torch.zeros(8)
    conversation, parties, emotions = [], {}, [zero]
    for turn, speaker in zip(turns, speakers, strict=True):
        scores = torch.tensor([(recurrence.attention(turn) @ state).item() for state in conversation])
        context = sum((weight * state for weight, state in zip(scores.softmax(0), conversation, strict=True)), zero)
        own = parties.get(speaker, zero)
        conversation.append(recurrence.conversation(torch.cat([turn, own]), conversation[-1] if conversation else zero))
        parties[speaker] = recurrence.party(torch.cat([turn, context]), own)
        emotions.append(recurrence.emotion(parties[speaker], emotions[-1]))
    _, ours = recurrence([torch.randn(6, 8), turns], [torch.zeros(6, dtype=int), torch.tensor(speakers)])
    np.testing.assert_allclose(array(ours), array(torch.stack(emotions[1:])), atol=1e-5)


def test_trust_falls_only_for_a_modality_that_misleads_dev():
    torch.manual_seed(0)
    labels, trust = torch.randint(3, (500,)), torch.ones(2)
    views = torch.stack([torch.eye(3)[labels] + torch.randn(500, 3), 2 * torch.randn(500, 3)])

    def held_out():
        logits = torch.einsum("m,mtc->tc", trust, views)
        return Classes.losses(logits / fit_temperature(logits, labels), labels)

    fit_trust(trust, held_out)
    assert trust[0] == 1
    assert trust[1] <= 0.25


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropout, ones = Dropout(0.6), torch.ones(301, 333)
    assert (dropout(ones) == 0).float().mean().item() == pytest.approx(0.6, abs=0.01)
    assert dropout(ones).mean().item() == pytest.approx(1, abs=0.02)
    assert torch.equal(dropout.eval()(ones), ones)
