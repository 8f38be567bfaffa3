"""Cores and memory change how `fit` works, and never what it finds."""

import signal
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from support.caches import make, probabilities

import fpkd
from fpkd.core import machine
from fpkd.heads.training.optimiser import Optimiser
from fpkd.heads.training.threads import give_way, side_by_side

OWN_HEAD = """
import torch
from fpkd.heads.models.baselines import ConcatHead

class Noisy(ConcatHead):
    def forward(self, batch):
        return torch.nn.functional.dropout(super().forward(batch), training=self.training)
"""


def fit(**settings):
    return fpkd.fit(**{"seeds": 1, "epochs": 2, "width": 16, "quiet": True} | settings)


def weights(result):
    return [path.read_bytes() for path in sorted(result.run.glob("weights/*"))]


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("head", ["fpkd", "paper", "dialoguernn", "noisy_head:Noisy"])
def test_a_seeds_head_is_the_same_alone_and_beside_others(two_threads, head):
    Path("noisy_head.py").write_text(OWN_HEAD)
    make(10, modalities=["text"] if ":" in head else ["text", "audio", "video"]).write("fpkd-cache")
    together = weights(fit(head=head, seeds=3))
    assert together == [weights(fit(head=head, first_seed=seed))[0] for seed in range(3)]
    assert len(set(together)) == 3
    assert torch.get_num_threads() == 2


def test_jobs_work_as_many_at_a_time_as_there_are_threads(two_threads):
    working, counts, pair = set(), [], threading.Barrier(2, timeout=60)

    def work(job):
        if job < 2:
            pair.wait()
        for _ in range(20):
            working.add(job)
            torch.ones(100_000).exp_()
            counts.append(len(working))
            working.remove(job)
            give_way()
        return job, torch.get_num_threads()

    assert side_by_side(work, range(5)) == [(job, 1) for job in range(5)]
    assert max(counts) <= 2


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_ctrl_c_or_a_fault_ends_every_job(two_threads, error):
    finished, before = [], set(threading.enumerate())

    def work(job):
        for step in range(3000):
            if (job, step) == (0, 10):
                if error is not KeyboardInterrupt:
                    raise error
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            threading.Event().wait(0.01)
            give_way()
        finished.append(job)

    with pytest.raises(error):
        side_by_side(work, range(5))
    assert finished == []
    assert set(threading.enumerate()) <= before


def test_the_optimiser_is_torchs_adamw():
    heads = [torch.nn.Linear(3, 2) for _ in range(2)]
    heads[1].load_state_dict(heads[0].state_dict())
    ours, theirs = Optimiser(heads[0], 0.3), torch.optim.AdamW(heads[1].parameters(), weight_decay=0.3)
    for step, values in enumerate(torch.randn(4, 5, 3)):
        for head in heads:
            (head(values) if step % 2 else values @ head.weight.T).square().sum().backward()
        theirs.param_groups[0]["lr"] = rate = 0.1 / (step + 1)
        ours.step(rate)
        theirs.step()
        theirs.zero_grad()
    torch.testing.assert_close(heads[0].state_dict(), heads[1].state_dict())


@pytest.mark.parametrize(("memory_gb", "streamed"), [(0, "text and audio and video"), (2e-4, "video")])
def test_streaming_gives_the_same_run(memory_gb, streamed):
    made = make(30, splits=False).plant("video")
    made.absent = {"audio": set(range(170)), "video": set(range(0, 180, 3)), "text": {0}}
    made.absent["audio"] -= set(range(0, 180, 40))  # so some batches have none
    made.write("fpkd-cache", shards=3)
    held, result = fit(folds=2), fit(folds=2, memory_gb=memory_gb)
    assert f"each batch reads its {streamed} from the cache" in result.notices[-1]
    assert result.notices[:-1] == held.notices
    assert weights(result) == weights(held)
    assert probabilities(result.run) == probabilities(held.run)
    assert (result.run / "settings.toml").read_text() == (held.run / "settings.toml").read_text()


def test_features_are_in_memory_once_or_not_at_all():
    made = make(150, modalities=["audio"], splits=False)
    made.values["audio"] = np.random.default_rng(0).random((900, 3, 2048), np.float32)
    made.write("fpkd-cache", shards=8)
    size = fpkd.open_cache().features("audio").values.nbytes

    def peak(**settings):
        """Of Python's and numpy's memory, which is where features lie."""
        tracemalloc.start()
        try:
            fit(head="linear", epochs=1, **settings)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    fit(head="linear", epochs=1, retrain=False)  # imports take memory too
    assert peak(memory_gb=0) < size / 2 < 0.8 * size < peak() < 1.3 * size  # a fifth is test, and is not held


@pytest.mark.parametrize(
    ("line", "file"), [("0::/job/step", "job/memory.max"), ("4:memory:/job/step", "memory/job/memory.limit_in_bytes")]
)
def test_a_jobs_memory_limit_makes_fit_stream(tmp_path, monkeypatch, line, file):
    monkeypatch.setattr(machine, "GROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_GROUPS", tmp_path / "own")
    machine.OWN_GROUPS.write_text(f"3:cpu:/other\n{line}\n")
    limit = tmp_path / file
    (limit.parent / "step").mkdir(parents=True)
    (limit.parent / "step" / limit.name).write_text("max\n")
    make(10, modalities=["text"]).write("fpkd-cache")
    assert "memory" not in fit().notices[-1]
    limit.write_text(f"{psutil.Process().memory_info().rss // 2}\n")
    assert "reads its text from the cache" in fit().notices[-1]
