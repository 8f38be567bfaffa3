"""Naming encoders, and what happens when one can't be loaded."""

import shutil

import pytest
import torch
from support.commands import Ran
from support.models import write_encoders

import fpkd
from fpkd.pipeline.presets import load_encoders


@pytest.fixture
def manifest(tmp_path):
    (tmp_path / "m.csv").write_text("text,label\nHello.,joy\n")
    return tmp_path / "m.csv"


def test_a_toml_file_changes_its_preset(tmp_path):
    (tmp_path / "conf/mine").mkdir(parents=True)
    path = write_encoders(tmp_path / "conf/x.toml", "small", text={"context": 5}, audio="mine")
    name, encoders = load_encoders(path)
    assert (name, encoders["text"].model, encoders["text"].context) == ("x", "FacebookAI/roberta-base", 5)
    assert encoders["audio"].model == str(tmp_path / "conf/mine")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[text]\ncontxt = 1", "text: unknown setting 'contxt'. Did you mean 'context'"),
        ("[face]\nframes = 1", "unknown setting 'face'. Choose from: text, audio, video"),
        ('[gaze]\ninput = "eyes"', "Unknown input of gaze"),
        ('[gaze]\ninput = "video"', "gaze.model: Field required"),
        ('[audio]\ninput = "text"', "Unknown input of audio"),
        ("[video]\nframes = 0", "video.frames: .* greater than or equal to 1, not 0"),
        ('preset = "big"', "Choose from: default, small, multilingual, paper"),
        ("[text", "as TOML"),
    ],
)
def test_load_encoders_fails(tmp_path, content, message):
    (tmp_path / "x.toml").write_text(content)
    with pytest.raises(fpkd.FpkdError, match=message):
        load_encoders(tmp_path / "x.toml")


def without_a_layer(folder):
    weights = torch.load(folder / "pytorch_model.bin")
    torch.save({name: value for name, value in weights.items() if "layer.1" not in name}, folder / "pytorch_model.bin")


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (without_a_layer, "lacks 16 of its architecture's weights"),
        (lambda folder: (folder / "pytorch_model.bin").write_bytes(b"cut short"), "replace any that is damaged"),
        (lambda folder: (folder / "vocab.json").unlink(), "has no tokenizer.json or vocab.json"),
        (lambda folder: (folder / "config.json").write_text("{}"), "gives no model_type"),
    ],
)
def test_a_damaged_model_is_named(tmp_path, tiny_model, manifest, damage, reason):
    damage(shutil.copytree(tiny_model("roberta"), tmp_path / "mine"))
    with pytest.raises(fpkd.FpkdError, match=rf"(?s)text encoder \S+mine: .*{reason}.*--encoders"):
        fpkd.extract(manifest, encoders=write_encoders(tmp_path / "x.toml", text="mine"))


def test_a_model_of_another_family_is_refused(tmp_path, tiny_model):
    (tmp_path / "m.csv").write_text("audio\na.wav\n")
    with pytest.raises(fpkd.FpkdError, match=r"it is a vit model\.\nUse one of: whisper"):
        fpkd.extract("m.csv", encoders=write_encoders(tmp_path / "x.toml", audio=tiny_model("vit")))


def test_offline_a_downloaded_model_works_and_another_names_the_way_out(tmp_path, manifest, monkeypatch):
    fpkd.extract(manifest, encoders="small", check=True)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert Ran("extract", "--dataset", manifest, "--encoders", "small", "--json").json["encoded"] == {"text": 1}
    encoders = write_encoders(tmp_path / "x.toml", text="nobody/nothing")
    ran = Ran("extract", "--dataset", manifest, "--encoders", encoders, status=1)
    assert "Can't load the text encoder nobody/nothing" in ran.err
    assert "fpkd extract --check" in ran.err
    assert "Traceback" not in ran.err


def test_a_library_that_has_changed_is_not_blamed_on_the_models_files(manifest, tiny_paper, monkeypatch):
    monkeypatch.setattr("transformers.AutoModel.from_pretrained", lambda: None)
    with pytest.raises(fpkd.FpkdError, match=r"(?s)failed while loading .*TypeError.*not in your files"):
        fpkd.extract(manifest, encoders=tiny_paper)
