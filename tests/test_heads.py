"""The baselines, users' own heads, and seeing later turns."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from support.caches import make
from support.commands import Ran

import fpkd

DOCS = Path(__file__).parent.parent / "docs"
ODD_HEADS = """
import torch
from fpkd.heads.models.baselines import LinearHead

class Peeking(LinearHead):
    def forward(self, batch):
        return torch.cat([part + part.mean(0) for part in super().forward(batch).split(batch.lengths)])

class AcrossTheBatch(LinearHead):
    def forward(self, batch):
        return super().forward(batch).cumsum(0)

class Flat(LinearHead):
    def forward(self, batch):
        return super().forward(batch)[:, 0]
"""


def record(run):
    return json.loads(Path(run, "run.json").read_text())


@pytest.mark.parametrize("head", ["linear", "concat", "dialoguernn"])
def test_a_baseline_learns_from_any_modality(head):
    made = make(100).plant("video").plant("audio")
    made.absent = {"video": set(range(0, 600, 2)), "audio": set(range(1, 600, 2))}
    assert fpkd.fit(cache=made.write("cache"), head=head, seeds=1).test.weighted_f1 > 90


@pytest.mark.parametrize("head", ["fpkd", "paper", "dialoguernn"])
def test_a_label_in_a_later_turn_is_found_only_with_the_option(head):
    made = make(400, length=2, modalities=["text"])
    made.plant("text", labels=np.where(np.arange(800) % 2, np.roll(made.labels, 1), 3))
    made.change(range(1, 800, 2), label=None)
    causal, seeing = (fpkd.fit(cache=made.write("cache"), head=head, seeds=1, later_turns=on) for on in (False, True))
    assert causal.test.weighted_f1 < 50 < 90 < seeing.test.weighted_f1
    assert [(record(r.run)["settings"]["later_turns"], record(r.run)["causal"]) for r in (causal, seeing)] == [
        (False, True),
        (True, False),
    ]


def test_the_docs_example_head():
    code = re.search(r"```python\n(# my_heads.py.*?)```", (DOCS / "own-heads.md").read_text(), re.DOTALL)[1]
    Path("my_heads.py").write_text(code)
    make(100).plant("audio").write("fpkd-cache")
    fitted = Ran("fit", "--head", "my_heads:GruHead", "--seeds", 1, "--json").json
    assert fitted["test"]["weighted_f1"] > 90
    assert record(fitted["run"])["causal"]
    assert fpkd.evaluate(fitted["run"], "made").test.weighted_f1 == pytest.approx(fitted["test"]["weighted_f1"])


@pytest.mark.parametrize(("name", "length"), [("Peeking", 6), ("AcrossTheBatch", 1)])
def test_a_head_that_is_not_causal_is_found_out(name, length):
    Path("odd_heads.py").write_text(ODD_HEADS)
    result = fpkd.fit(cache=make(20, length).write("cache"), head=f"odd_heads:{name}", seeds=1)
    assert (result.causal, record(result.run)["causal"]) == (False, False)


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ("odd_heads:Flat", r"Flat must return logits of shape \[turns, classes\]"),
        ("odd_heads:Absent", "Can't import the head odd_heads:Absent"),
        ("no_such_module:Head", "in the working folder"),
        ("json:loads", "must be a subclass of torch.nn.Module"),
    ],
)
def test_own_head_fails(head, message):
    Path("odd_heads.py").write_text(ODD_HEADS)
    with pytest.raises(fpkd.FpkdError, match=message):
        fpkd.fit(cache=make(10).write("cache"), head=head)
