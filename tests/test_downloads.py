"""Models from a hub: only what is missing is fetched, and a part of a model is never taken for the whole."""

import shutil
import threading
from pathlib import Path

import pytest
import soundfile
import transformers
from huggingface_hub import constants, snapshot_download
from support.hub import Hub
from support.media import hum

import fpkd
from fpkd import FpkdError
from fpkd.cache.memo import FileMemo, Transcripts
from fpkd.core.files import content_hash, digest
from fpkd.core.log import Log
from fpkd.core.turns import Clip, Turn
from fpkd.pipeline.encoders.checkpoints import find_checkpoint
from fpkd.pipeline.presets import AudioSettings, TextSettings
from fpkd.pipeline.speech.transcription import Transcriber

NAME = "somebody/model"
TOKENIZER = ("tokenizer.json", "vocab.json", "merges.txt")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield server
        server.shutdown()


@pytest.fixture
def whisper(tmp_path, tiny_model):
    folder = shutil.copytree(tiny_model("whisper"), tmp_path / "whisper")
    for name in (*TOKENIZER, "generation_config.json"):
        (folder / name).write_text(f'["{name}"]')
    return folder


@pytest.fixture
def sharded(whisper):
    """It has both its old weights in one file and the new ones in parts."""
    model = transformers.AutoModel.from_pretrained(whisper)
    model.save_pretrained(whisper, max_shard_size="200KB")
    return whisper


def find(model=NAME, **options):
    return find_checkpoint(AudioSettings(model=str(model)), FileMemo(None), **options)


def weights(names):
    return sorted(name for name in names if name.endswith((".safetensors", ".bin")))


@pytest.mark.parametrize("lost", [TOKENIZER, ("tokenizer.json", "merges.txt"), ("generation_config.json",)])
def test_a_transcriber_fetches_what_an_encoder_does_without(hub, whisper, lost):
    commit = hub.publish(whisper)
    folder = find().folder
    for name in lost:
        (folder / name).resolve().unlink()
        (folder / name).unlink()
    hub.publish(whisper)  # a later commit must not change the fingerprint
    hub.requests.clear()
    hub.sent.clear()
    assert (find().revision, hub.requests) == (commit, [])
    assert (find(is_transcriber=True).revision, sorted(hub.sent)) == (commit, sorted(lost))
    hub.requests.clear()
    assert (find(is_transcriber=True).revision, hub.requests) == (commit, [])


@pytest.mark.parametrize("has_listing", [True, False])
def test_offline_the_missing_file_is_named(hub, whisper, monkeypatch, has_listing):
    hub.publish(whisper)
    folder = find().folder
    (folder / "generation_config.json").resolve().unlink()
    if not has_listing:  # as when transformers has downloaded it
        shutil.rmtree(folder.parents[1] / "trees")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(FpkdError, match=r"(?s)transcriber .* has no generation_config.json.*--check.*--transcriber"):
        find(is_transcriber=True)


def test_a_sharded_download_resumes(hub, sharded):
    hub.publish(sharded)
    shards = sorted(file.name for file in sharded.glob("model-*"))
    assert len(shards) > 1
    hub.failing = {shards[-1]}
    with pytest.raises(FpkdError, match="the same command resumes"):
        find()
    hub.failing = set()
    folder = find().folder
    assert weights(hub.sent) == weights(file.name for file in folder.iterdir()) == shards


def test_the_weights_wait_for_the_settings(hub, whisper):
    (whisper / "tokenizer_config.json").write_text("{}")
    hub.publish(whisper)
    hub.failing = {"tokenizer_config.json"}
    with pytest.raises(FpkdError):
        find()
    hub.failing = set()
    assert (find().folder / "tokenizer_config.json").exists()


def test_one_set_of_weights_is_downloaded(hub, whisper):
    """These are the names of whisper-large-v3's files."""
    variants = [f"model.fp32-0000{n}-of-00002.safetensors" for n in (1, 2)]
    variants += [f"pytorch_model.fp32-0000{n}-of-00002.bin" for n in (1, 2)]
    for name in ("model.safetensors", "model.safetensors.index.fp32.json", *variants):
        (whisper / name).write_text(name)
    hub.publish(whisper)
    find()
    assert weights(hub.sent) == ["model.safetensors"]


def test_a_gated_model_says_how_to_get_access(hub, whisper):
    hub.publish(whisper)
    hub.is_gated = True
    with pytest.raises(FpkdError, match=rf"(?s)it is gated.*https://huggingface.co/{NAME}.*hf auth login.*HF_TOKEN"):
        find()


def test_a_folder_is_known_by_all_its_files_and_must_have_every_shard(sharded):
    assert find(sharded).revision == digest({file.name: content_hash(file) for file in sharded.iterdir()})
    (shard := max(sharded.glob("model-*"))).unlink()
    with pytest.raises(FpkdError, match=f"has no {shard.name}"):
        find(sharded)
    (sharded / "model.safetensors.index.json").write_text("{")
    with pytest.raises(FpkdError, match="nor a readable index"):
        find(sharded)


def test_a_vocabulary_needs_its_merges(tmp_path, tiny_model):
    folder = shutil.copytree(tiny_model("roberta"), tmp_path / "mine")
    (folder / "merges.txt").unlink()
    with pytest.raises(FpkdError, match=r"has no merges\.txt"):
        find_checkpoint(TextSettings(model=str(folder)), FileMemo(None))


@pytest.mark.parametrize(
    ("replaced", "reason"),
    [
        ({}, "has no tokenizer.json or vocab.json"),
        ({"vocab.json": "{}", "merges.txt": ""}, "its tokenizer has only"),
    ],
)
def test_a_whisper_without_its_words_caches_nothing(tmp_path, tiny_paper, replaced, reason):
    (folder := tmp_path / "mine").mkdir()
    for file in find("openai/whisper-base").folder.iterdir():
        if file.name not in TOKENIZER:
            (folder / file.name).symlink_to(file)
    for name, content in replaced.items():
        (folder / name).write_text(content)
    soundfile.write("a.wav", hum(), 16000)
    Path("m.csv").write_text("audio\na.wav\n")
    with pytest.raises(FpkdError, match=f"Can't load the transcriber .*{reason}"):
        fpkd.extract("m.csv", encoders=tiny_paper, transcribe=True, transcriber=folder)
    assert Transcripts(Path("fpkd-cache/transcripts")).heard == {}


def test_a_clip_that_cannot_be_heard_is_named_and_not_kept_as_silence(tmp_path, whisper):
    soundfile.write("quiet.wav", 0 * hum(), 16000)
    Path("broken.wav").write_text("not sound")
    turns = [Turn(name, "d", "Anna", "", audio=Clip(str(tmp_path / f"{name}.wav"))) for name in ("quiet", "broken")]
    kept, log, transcriber = Transcripts(None), Log(), Transcriber(whisper, None, "cpu", FileMemo(None))
    transcriber.fill(turns, kept, FileMemo(None), log)  # this Whisper would not load, and is not needed
    transcriber.decoders.close()
    assert list(kept.heard.values()) == [("", "")]
    assert log.notices == [f"Not transcribed: 1 clip, such as {tmp_path / 'broken.wav'} (corrupt file)."]


def test_a_chat_template_that_another_program_left_out_is_fetched_once(hub, tmp_path, tiny_model):
    folder = shutil.copytree(tiny_model("roberta"), tmp_path / "mine")
    (folder / "config.json").write_text('{"model_type": "llama", "architectures": ["LlamaForCausalLM"]}')
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
    hub.publish(folder)
    snapshot_download(NAME, ignore_patterns="*.jinja")
    hub.sent.clear()
    assert (
        find_checkpoint(TextSettings(model=NAME, chat=True), FileMemo(None)).folder / "chat_template.jinja"
    ).exists()
    assert hub.sent == ["chat_template.jinja"]
    hub.requests.clear()
    assert (
        find_checkpoint(TextSettings(model=NAME, chat=True), FileMemo(None)).folder / "chat_template.jinja"
    ).exists()
    assert hub.requests == []
