"""The baselines, users' own heads, and seeing later turns."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from support.caches import make
from support.commands import Ran

import fpkd
from fpkd.heads.run import Run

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

class Contrary(LinearHead):
    def training_loss(self, logits, batch, labels):
        return torch.nn.functional.cross_entropy(logits, (labels + 1) % 3)

class Unreduced(LinearHead):
    def training_loss(self, logits, batch, labels):
        return logits

class Misnamed(LinearHead):
    def after_training(self, dev):
        return {"ofset": torch.zeros(3)}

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


def test_the_docs_head_with_a_loss_and_a_step_after_training():
    code = re.search(r"```python\n(# balanced.py.*?)```", (DOCS / "own-heads.md").read_text(), re.DOTALL)[1]
    Path("balanced.py").write_text(code)
    make(100, splits=False).plant("audio").write("fpkd-cache")
    fitted = fpkd.fit(head="balanced:Balanced", seeds=1)
    assert fitted.test.weighted_f1 > 90
    (head,) = record(fitted.run)["heads"]
    saved = load_file(fitted.run / head["weights"])["head.offset"]  # of the head that was retrained with dev
    assert saved.any()
    assert saved == pytest.approx(head["tuned"]["offset"], abs=1e-4)


def test_a_heads_own_loss_is_what_training_minimises():
    Path("odd_heads.py").write_text(ODD_HEADS)
    made = make(100).plant("audio")
    assert fpkd.fit(cache=made.write("cache"), head="odd_heads:Contrary", seeds=1).test.accuracy < 10


def test_the_docs_head_with_its_own_settings():
    code = re.search(r"```python\n(# deep.py.*?)```", (DOCS / "own-heads.md").read_text(), re.DOTALL)[1]
    Path("docs_deep.py").write_text(code)
    make(40, modalities=["text"]).plant("text").write("fpkd-cache")
    fitted = fpkd.fit(head="docs_deep:Deep", layers=1, activation="Tanh", seeds=1)
    assert fitted.test.weighted_f1 > 90
    assert [type(part).__name__ for part in Run.load(fitted.run).loaded().held[0].module.layers][1:] == [
        "Tanh",
        "Linear",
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
        ("odd_heads:Unreduced", "training_loss must return a tensor of one number"),
        ("odd_heads:Misnamed", "returned 'ofset', which is no parameter or buffer"),
        ("odd_heads:Absent", "Can't import the head odd_heads:Absent"),
        ("no_such_module:Head", "in the working folder"),
        ("json:loads", "must be a subclass of torch.nn.Module"),
    ],
)
def test_own_head_fails(head, message):
    Path("odd_heads.py").write_text(ODD_HEADS)
    with pytest.raises(fpkd.FpkdError, match=message):
        fpkd.fit(cache=make(10).write("cache"), head=head)


DEEP = """
import torch
from torch import nn


class Deep(nn.Module):
    own_settings = {"layers": 1, "cell": "relu", "scale": 1.0}
    search_space = {"layers": (1, 3), "cell": ["relu", "tanh"]}

    def __init__(self, shapes, classes, settings):
        super().__init__()
        self.cell = getattr(torch, settings.cell)
        self.layers = nn.ModuleList(nn.Linear(64, 64) for _ in range(settings.layers))
        self.out = nn.Linear(64, classes)

    def forward(self, batch):
        values = batch.vector("text")
        for layer in self.layers:
            values = self.cell(layer(values))
        return self.out(values)


class OwnLoss(Deep):
    def training_loss(self, logits, batch, labels):
        return nn.functional.cross_entropy(logits, labels)
"""


def test_a_heads_own_settings_reach_it_from_set_files_and_sweep():
    Path("deep.py").write_text(DEEP)
    make(modalities=["text"]).plant("text").write("fpkd-cache")
    Ran("fit", "--head", "deep:Deep", "--set", "layers=3", "--set", "epochs=1", "--out", "run")
    assert len(Run.load("run").loaded().held[0].module.layers) == 3
    assert fpkd.runs(".").runs[0].settings == {"epochs": 1, "layers": 3, "cell": "relu", "scale": 1.0}
    assert Run.load(fpkd.fit(config="run/settings.toml", cell="tanh").run).settings.head_settings["layers"] == 3

    swept = fpkd.sweep(head="deep:Deep", trials=6, epochs=1, seeds=1, cell="tanh")
    assert len({trial.settings["layers"] for trial in swept.trials}) > 1
    assert "cell" not in swept.trials[0].settings
    assert fpkd.fit(config=swept.config).dev.weighted_f1 == swept.trials[0].dev_score

    with pytest.raises(fpkd.FpkdError, match="Did you mean 'layers'"):
        fpkd.fit(head="deep:Deep", layer=2)
    with pytest.raises(fpkd.FpkdError, match="layers: Input should be a valid integer"):
        fpkd.fit(head="deep:Deep", layers="many")
    with pytest.raises(fpkd.FpkdError, match="not made for tags"):
        fpkd.fit(head="deep:OwnLoss", task="tags")
