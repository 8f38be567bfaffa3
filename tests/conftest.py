import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings
from support.meld import write_meld
from support.models import save_model, write_encoders
from support.runs import train_run

from fpkd.synthetic.iemocap import write_iemocap

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a suite started in the background would ignore Ctrl-C


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """The default cache and runs are under the working folder."""
    monkeypatch.chdir(tmp_path)
    for variable in ("FPKD_IEMOCAP_ROOT", "FPKD_MELD_ROOT"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture(scope="session")
def real_data(pytestconfig):
    if not os.environ.get("FPKD_TEST_DATA"):
        pytest.skip("FPKD_TEST_DATA is not set")
    return Path(pytestconfig.invocation_params.dir, os.environ["FPKD_TEST_DATA"])


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    parent = tmp_path_factory.mktemp("models")
    return lambda name: parent / name if (parent / name).exists() else save_model(parent / name, name)


@pytest.fixture(scope="session")
def tiny_paper(tmp_path_factory, tiny_model):
    """The paper preset, with tiny models of its architectures."""
    models = {"text": tiny_model("roberta"), "audio": tiny_model("data2vec"), "video": tiny_model("timesformer")}
    return write_encoders(tmp_path_factory.mktemp("encoders") / "tiny.toml", **models)


@pytest.fixture(scope="session")
def iemocap_tree(tmp_path_factory):
    """The root, and each dialogue's lines in spoken order."""
    root = tmp_path_factory.mktemp("iemocap") / "IEMOCAP_full_release"
    return root, write_iemocap(root, turns=5)


@pytest.fixture(scope="session")
def meld_tree(tmp_path_factory):
    """An outer folder that holds MELD.Raw."""
    return write_meld(tmp_path_factory.mktemp("meld") / "MELD.Raw").parent


@pytest.fixture(scope="session")
def trained(tmp_path_factory, tiny_paper):
    """A run on all three modalities, and its manifest's rows."""
    return train_run(tmp_path_factory.mktemp("trained"), tiny_paper)
