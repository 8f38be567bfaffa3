import numpy as np
import pytest
import torch
import transformers
from support.agreement import assert_agree
from support.media import ANNA, BEN, hum, scene
from support.models import SMALL, save_model
from torch.nn.functional import layer_norm

from fpkd import FpkdError
from fpkd.cache.memo import FileMemo
from fpkd.core.devices import Runtime, fastest_precision
from fpkd.core.turns import Turn
from fpkd.pipeline.encoders.audio import AudioEncoder
from fpkd.pipeline.encoders.checkpoints import find_checkpoint
from fpkd.pipeline.encoders.face import FaceEncoder
from fpkd.pipeline.encoders.prompts import Prompt, build_prompts
from fpkd.pipeline.encoders.text import TextEncoder
from fpkd.pipeline.inputs import FaceStrip
from fpkd.pipeline.presets import AudioSettings, TextSettings, VideoSettings
from fpkd.synthetic.script import LINES

KINDS = {
    "text": (TextEncoder, TextSettings),
    "audio": (AudioEncoder, AudioSettings),
    "video": (FaceEncoder, VideoSettings),
}
REAL = [("text", "FacebookAI/roberta-base"), ("audio", "openai/whisper-base"), ("video", "facebook/dinov2-small")]
TINY = [("text", name) for name in ("roberta", "bert")]
TINY += [("audio", name) for name in ("data2vec", "wav2vec2", "hubert", "wavlm", "whisper")]
TINY += [("video", name) for name in ("timesformer", "vit", "dinov2", "clip")]


@pytest.fixture
def load(tiny_model, tmp_path):
    def load(modality, model, precision="float32", device="cpu", **options):
        encoder, settings = KINDS[modality]
        settings = settings(model=model if "/" in model else str(tiny_model(model)), **options)
        checkpoint = find_checkpoint(settings, FileMemo(tmp_path / "memo"))
        return encoder(checkpoint, settings, Runtime(torch.device(device), precision))

    return load


def inputs(modality):
    """Six turns of unequal lengths, though two sounds are equally long."""
    if modality == "text":
        turns = [Turn(emotion, "d", "Anna", lines[0]) for emotion, lines in LINES.items()]
        return list(build_prompts(turns, TextSettings(model="any")))
    if modality == "audio":
        return [hum(seconds, emotion) for emotion, seconds in zip(LINES, (0.025, 0.7, 0.7, 1.0, 1.3, 2.1), strict=True)]
    crops = [scene(((ANNA, BEN)[n % 2], 112, 130 + 5 * n), emotion=e)[:224, :224] for n, e in enumerate(LINES)]
    return [FaceStrip(np.stack([crop, crop[:, ::-1]]), np.array([True, n < 2])) for n, crop in enumerate(crops)]


def encoded(encoder, items):
    features = dict(encoder.encode(enumerate(items)))
    return np.array([features[number].values for number in range(len(items))], np.float32)


@pytest.mark.parametrize(("modality", "model"), REAL + TINY)
def test_features_do_not_depend_on_batch_mates(load, modality, model):
    encoder, items = load(modality, model), inputs(modality)
    together, alone = encoded(encoder, items), np.concatenate([encoded(encoder, [item]) for item in items])
    assert_agree(together, alone)
    np.testing.assert_allclose(together, alone, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(("modality", "model"), REAL)
def test_half_precision_agrees_with_float32(load, modality, model):
    items = inputs(modality)
    half, full = (encoded(load(modality, model, precision), items) for precision in ("bfloat16", "float32"))
    assert not np.array_equal(half, full)
    assert_agree(half, full)


@pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs a Mac's GPU")
@pytest.mark.parametrize(("modality", "model", "options"), [*((*real, {}) for real in REAL), (*REAL[2], {"grid": 3})])
def test_mps_agrees_with_the_cpu(load, modality, model, options):
    assert_agree(*(encoded(load(modality, model, device=on, **options), inputs(modality)) for on in ("mps", "cpu")))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("modality", "model"), REAL)
def test_cuda_agrees_with_the_cpu(load, modality, model):
    on_gpu = load(modality, model, fastest_precision(torch.device("cuda")), "cuda")
    assert_agree(encoded(on_gpu, inputs(modality)), encoded(load(modality, model), inputs(modality)))


def test_text_is_the_stock_models_mask_vector_and_token_mean(load):
    """Eq. 3 and 4."""
    name = "FacebookAI/roberta-base"
    (ours,) = encoded(load("text", name), [Prompt("", "Ben: Hi.\nAnna says", " go away", " and feels", ".")])
    tokens = transformers.AutoTokenizer.from_pretrained(name)("Ben: Hi.\nAnna says go away and feels <mask>.")
    with torch.no_grad():
        model = transformers.AutoModel.from_pretrained(name)
        states = model(torch.tensor([tokens.input_ids]), output_hidden_states=True).hidden_states
    go, mask = tokens.tokens().index("Ġgo"), len(tokens.input_ids) - 3
    for values, layer in zip(ours, (8, 10, 11, 12), strict=True):
        expected = layer_norm(torch.stack([states[layer][0, mask], states[layer][0, go : go + 2].mean(0)]), [768])
        np.testing.assert_allclose(values, expected.flatten(), rtol=2e-3, atol=2e-3)


def test_a_long_prompt_loses_its_oldest_context_and_never_the_mask(load):
    encoder = load("text", "roberta")
    tokens = encoder.tokenize("", Prompt("In this talk:", " old" * 300 + " recent and ", "now", " make Anna feel", ""))
    text = encoder.tokenizer.decode(tokens.ids)
    assert len(tokens.ids) == 128
    assert text.startswith("<s>In this talk:")
    assert text.endswith("old recent and now make Anna feel<mask></s>")
    assert encoder.tokenizer.decode([tokens.ids[place] for place in tokens.own]).strip() == "now"
    assert np.isfinite(encoded(encoder, [Prompt("", "", "word " * 5000, " feels", ".")])).all()


@pytest.mark.parametrize("model", ["roberta", "bert", "FacebookAI/roberta-base"])
def test_special_tokens_in_a_transcript_are_plain_text(load, model):
    encoder = load("text", model)
    tokens = encoder.tokenize("", Prompt("", "", "a <mask> </s> [MASK] [SEP] {turn}", " feels", "."))
    assert [p for p, token in enumerate(tokens.ids) if token == encoder.tokenizer.mask_token_id] == [tokens.mask]
    assert tokens.ids.count(encoder.tokenizer.sep_token_id) == 1


def test_whisper_at_30_seconds_is_the_stock_model(load):
    """Eq. 5."""
    name, sound = "openai/whisper-base", hum(30)
    (ours,) = encoded(load("audio", name), [sound])
    mel = transformers.AutoFeatureExtractor.from_pretrained(name)(sound, sampling_rate=16000, return_tensors="pt")
    with torch.no_grad():
        stock = transformers.WhisperModel.from_pretrained(name).encoder(mel.input_features, output_hidden_states=True)
    np.testing.assert_allclose(ours, torch.cat(stock.hidden_states).mean(1), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("model", ["whisper", "data2vec"])
def test_a_long_clip_is_the_mean_of_its_windows(load, model):
    parts = [hum(21, emotion) for emotion in ("sad", "ang", "exc")]
    whole, *windows = encoded(load("audio", model), [np.concatenate(parts), *parts])
    np.testing.assert_allclose(whole, np.mean(windows, axis=0), rtol=2e-3, atol=2e-3)


def test_a_batch_of_spectrograms_is_the_librarys_for_each_clip_alone(load):
    encoder, noise = load("audio", "whisper"), np.random.default_rng(0)
    sounds = [*inputs("audio"), hum(0.5) / 1000, np.float32(noise.normal(size=4959) * np.linspace(0, 1, 4959) ** 99)]
    for levels, real, sound in zip(*encoder.spectrograms(sounds), sounds, strict=True):
        alone = encoder.extractor(sound, sampling_rate=16000, padding=False).input_features[0]
        np.testing.assert_allclose(levels[:, real[0]], alone, atol=1e-4)
        assert not levels[:, ~real[0]].any()


@pytest.mark.parametrize("do_normalize", [True, False])
def test_a_waveform_is_scaled_as_the_library_does_it(load, do_normalize):
    encoder, given, sounds = load("audio", "wav2vec2"), [], [hum() + 0.1, hum(seed=1) / 1000]
    encoder.extractor.do_normalize = do_normalize
    encoder.model.register_forward_pre_hook(lambda _, arguments: given.extend(arguments[0]))
    encoded(encoder, sounds)
    expected = encoder.extractor(sounds, sampling_rate=16000).input_values
    np.testing.assert_allclose(torch.stack(given), expected, atol=1e-5)


def test_chosen_audio_layers(load):
    every, two = (encoded(load("audio", "whisper", layers=layers), [hum()]) for layers in (None, [-1, 1]))
    np.testing.assert_array_equal(two, every[:, 1:])
    with pytest.raises(FpkdError, match="has layers 0 to 2, so `layers` can't include 3"):
        load("audio", "whisper", layers=[3])


@pytest.mark.parametrize("model", ["timesformer", "vit", "dinov2", "clip"])
def test_a_mark_shows_in_its_own_frame_and_region(load, model):
    plain = np.full((8, 224, 224, 3), 90, np.uint8)
    marked = plain.copy()
    marked[5, 56:112, 168:] = (255, 0, 0)  # the second row's last region
    before, after = encoded(load("video", model), [FaceStrip(crops, np.ones(8, bool)) for crops in (plain, marked)])
    assert before.shape == (8, 16, 32)
    assert np.unravel_index(np.abs(after - before).sum(2).argmax(), (8, 16)) == (5, 7)


@pytest.mark.parametrize("frames", [1, 3, 4, 8, 16])
@pytest.mark.parametrize("attention", ["divided_space_time", "joint_space_time", "space_only"])
def test_timesformer_gives_the_tokens_of_a_model_built_for_that_many_frames(load, tmp_path, attention, frames):
    def build(count):
        settings = transformers.TimesformerConfig(**SMALL, patch_size=56, num_frames=count, attention_type=attention)
        settings.initializer_range = 0.2  # so that attention matters
        return transformers.TimesformerModel(settings).eval()

    encoder = load("video", str(save_model(tmp_path / "model", "timesformer", build=lambda: build(8))), frames=frames)
    weights, stock = encoder.model.state_dict(), build(frames)
    if (times := weights.get("embeddings.time_embeddings")) is not None:
        weights["embeddings.time_embeddings"] = times[:, [8 * frame // frames for frame in range(frames)]]
    stock.load_state_dict(weights)
    crops = np.random.default_rng(0).integers(0, 256, (2, frames, 224, 224, 3), np.uint8)
    with torch.no_grad():
        tokens = stock(torch.tensor((crops / 255 - 0.45) / 0.225).permute(0, 1, 4, 2, 3).float()).last_hidden_state
    by_frame = tokens[:, 1:] if attention == "space_only" else tokens[:, 1:].view(2, 16, frames, 32).transpose(1, 2)
    ours = encoded(encoder, [FaceStrip(strip, np.ones(frames, bool)) for strip in crops])
    np.testing.assert_allclose(ours, by_frame.reshape(2, frames, 16, 32), rtol=2e-3, atol=2e-3)


def test_pixels_reach_the_face_encoder_as_normalised_rgb(load):
    strip = inputs("video")[0]
    encoder = load("video", "facebook/dinov2-small")
    pixels = (strip.crops / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        patches = encoder.model(torch.tensor(pixels).permute(0, 3, 1, 2).float()).last_hidden_state[:, 1:]
    expected = patches.view(2, 4, 4, 4, 4, -1).mean((2, 4)).flatten(1, 2)
    np.testing.assert_allclose(encoded(encoder, [strip])[0], expected, rtol=2e-3, atol=5e-3)
