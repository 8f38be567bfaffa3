"""The default head learns from principal components as it would from the whole features."""

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from support.caches import make, probabilities

import fpkd
from fpkd.heads.data import dataset
from fpkd.heads.data.projection import fit_basis
from fpkd.heads.run import Run

QUICK = {"seeds": 1, "width": 32, "components": 48, "learning_rate": 2e-3, "quiet": True}


def wide(dialogues=60, **options):
    """Text, audio and face are mixtures of a few causes, under noise. Three of the causes tell the class."""
    made, rng = make(dialogues, **options), np.random.default_rng(1)
    for modality, shape in {"text": (2, 1024), "audio": (3, 512), "video": (4, 4, 256)}.items():
        causes = rng.normal(size=(len(made.turns), 12)) + 1.5 * np.eye(12)[made.labels]
        mixed = (causes @ rng.normal(size=(12, np.prod(shape[-2:]))) / 3).reshape(len(causes), -1, *shape[-2:])
        made.values[modality] = mixed.reshape(len(causes), *[1] * (len(shape) - 2), *shape[-2:]) + rng.normal(
            size=(len(causes), *shape)
        )
    made.absent = {"audio": set(range(0, len(made.turns), 3)), "video": {1, 2}}
    return made


@pytest.mark.parametrize("turns", [40, 400])
def test_the_basis_spans_scikit_learns_components(turns):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(turns, 100)) * np.geomspace(10, 0.1, 100)
    values -= values.mean(0)
    basis = fit_basis(torch.from_numpy(values), 8, is_tokens=False)[0].numpy() / np.sqrt(8 / 100)
    theirs = PCA(8, svd_solver="full").fit(values).components_
    np.testing.assert_allclose(basis @ basis.T, theirs.T @ theirs, atol=2e-3)


def test_components_that_the_turns_lack_are_zero():
    values = torch.randn(2, 100).repeat(10, 1)
    basis = fit_basis(values, 8, is_tokens=False)[0]
    assert torch.linalg.matrix_rank(basis, atol=0.01) == 2


def test_a_projected_head_scores_as_the_whole_one_and_its_run_repeats_it():
    wide(200).write("fpkd-cache")
    projected, whole = fpkd.fit(**QUICK), fpkd.fit(**QUICK | {"components": 0})
    (head,) = Run.load(projected.run).loaded().held
    assert [scaler.basis.shape for scaler in head.scalers.values()] == [(1, 1024, 48), (1, 1536, 48), (4, 256, 24)]
    assert Run.load(whole.run).record.heads[0].bases is None
    assert projected.test.weighted_f1 > whole.test.weighted_f1 - 2 > 85
    assert fpkd.evaluate(projected.run, "made").test.classes == projected.test.classes
    assert fpkd.evaluate(projected.run, "made", modalities="video").test.weighted_f1 > 60
    (projected.run / head.record.bases).write_bytes(b"")
    with pytest.raises(fpkd.FpkdError, match=r"bases\.safetensors"):
        fpkd.evaluate(projected.run, "made")


def test_no_dev_or_test_turn_shapes_the_components():
    bases = []
    for name in ("one", "other"):
        made = wide()
        made.change(made.places("test")[::2], label=None)
        for values in made.values.values() if name == "other" else ():
            values[made.places("dev") + made.places("test")] **= 2
        run = fpkd.fit(cache=made.write(name), epochs=1, **QUICK).run
        bases.append((run / "weights/fold1-bases.safetensors").read_bytes())
    assert bases[0] == bases[1]


def test_streaming_projected_features_gives_the_same_run_to_rounding():
    wide().write("fpkd-cache", shards=3)
    held, streamed = (probabilities(fpkd.fit(epochs=2, memory_gb=room, **QUICK).run) for room in (None, 0))
    np.testing.assert_allclose(list(held.values()), list(streamed.values()), atol=1e-3)


def test_the_rows_of_an_ablation_share_their_components_and_equal_single_fits(monkeypatch):
    wide(splits=False).write("fpkd-cache")
    calls, fit_scaler = [], dataset.fit_projecting_scaler
    monkeypatch.setattr(dataset, "fit_projecting_scaler", lambda *given: calls.append(1) or fit_scaler(*given))
    options = {"folds": 2, "epochs": 1, "modalities": "text,audio", **QUICK}
    ablation = fpkd.ablate(**options)
    assert len(calls) == 4
    alone = fpkd.fit(**options | {"modalities": "audio"})
    assert probabilities(ablation.folder / "audio-alone") == probabilities(alone.run)
