"""Recordings with no transcript, heard by a real Whisper."""

import functools
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.media import ANNA, scene, write_media
from support.models import ARCHITECTURES
from support.runs import write_manifest
from transformers import WhisperForConditionalGeneration

import fpkd
from fpkd.core.devices import describe_device
from fpkd.pipeline.speech import network
from fpkd.pipeline.speech.activity import MIN_TICKS, TICKS_A_SECOND, Segment, windows
from fpkd.pipeline.speech.int8 import Int8Linear, has_int8
from fpkd.pipeline.speech.transcription import Transcriber
from fpkd.pipeline.speech.whisper import add_segment

WHISPER = "openai/whisper-base"
RATE = 16000


@pytest.fixture(scope="module")
def predictor(trained):
    with fpkd.Predictor(trained[0], transcriber=WHISPER) as loaded:
        yield loaded


@pytest.fixture
def speech(real_data):
    """A man says that kids are talking by the door, and a woman that dogs are sitting there."""
    clips = real_data / "ravdess" / "clips"
    return [next(clips.glob(f"03-01-03-02-{name}.*")) for name in ("01-01-01", "02-01-02")]


def placed(seconds, *sounds):
    track = np.zeros(seconds * RATE)
    for start, path in sounds:
        sound = soundfile.read(path)[0]
        track[start * RATE :][: len(sound)] = sound
    return track


def test_whisper_cuts_and_transcribes_and_the_output_says_so(predictor, speech):
    soundfile.write("talk.wav", placed(50, (3, speech[0]), (40, speech[1])), RATE)
    result = predictor.predict("talk.wav")
    kids, dogs = result.turns
    assert "talking by the door" in kids.text.lower()
    assert "sitting by the door" in dogs.text.lower()
    assert 3 <= kids.start < kids.end <= 7.5
    assert 40 <= dogs.start < dogs.end <= 44.5
    assert (kids.transcribed_from, kids.modalities) == ("English", ["text", "audio"])
    assert result.notices == [
        describe_device("auto"),
        f"Whisper ({WHISPER}) transcribed 2 turns, and may err: English 2.",
    ]


def test_our_search_gives_the_librarys_tokens(predictor, speech):
    transcriber = predictor._transcriber.whisper
    sounds = [soundfile.read(path, dtype="float32")[0] for path in speech]
    spectra = transcriber.extractor(sounds, sampling_rate=RATE, return_tensors="pt").input_features
    stock = WhisperForConditionalGeneration.from_pretrained(WHISPER)
    expected = stock.generate(spectra, task="transcribe", return_timestamps=True)
    found = [decoded.tokens for decoded in transcriber._windows(sounds)]
    words = functools.partial(transcriber.tokenizer.batch_decode, skip_special_tokens=True)
    assert words(found) == words(expected)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
@torch.inference_mode()
def test_without_its_short_cuts_our_network_is_the_librarys(monkeypatch, dtype, error):
    for name, value in {"PADDING_STEP": 1, "PAIRED_LAYERS": 0, "has_int8": lambda _: False}.items():
        monkeypatch.setattr(network, name, value)
    torch.manual_seed(0)
    model, spectra, tokens = ARCHITECTURES["whisper"]().eval(), torch.randn(2, 80, 3000), torch.tensor([[1, 2], [3, 4]])
    for weight in model.parameters():
        weight.add_(0.1 * torch.randn_like(weight))
    expected = model(spectra, decoder_input_ids=tokens).logits
    ours = network.Network(model.to(dtype))
    cache = ours.start([ours.encode(spectrum, 100) for spectrum in spectra])
    assert (ours.step([1, 3], cache) - expected[:, 0]).abs().max() < error
    cache.drop(0)
    assert (ours.step([4], cache) - expected[1:, 1]).abs().max() < error


@torch.inference_mode()
def test_a_window_is_heard_the_same_beside_a_longer_one():
    torch.manual_seed(0)
    ours = network.Network(ARCHITECTURES["whisper"]().eval())
    short, long = ours.encode(torch.randn(80, 3000), 20), ours.encode(9 * torch.randn(80, 3000), 400)
    alone, beside = ours.step([1], ours.start([short])), ours.step([2, 1], ours.start([long, short]))
    torch.testing.assert_close(beside[1:], alone)


def test_the_frames_kept_hold_all_the_sound_and_stand_for_30_seconds():
    for sounding in [*range(0, 1400, 97), *range(1400, 1501)]:
        places, counts = network.kept_frames(sounding, 1500)
        assert places[:sounding].tolist() == list(range(sounding))
        assert (counts.sum(), counts.min(), len(places) % 2) == (1500, 1, 0)
        assert len(places) < sounding + 175


@pytest.mark.skipif(not has_int8(torch.device("cpu")), reason="needs an x86 CPU")
def test_int8_is_close_for_rows_of_any_size_and_hides_no_overflow():
    torch.manual_seed(0)
    weight, bias, sizes = torch.randn(48, 64), torch.randn(48), torch.tensor([[1e-3], [1], [1e3]])
    values, layer = torch.randn(3, 64) * sizes, Int8Linear(weight, bias)
    exact = values @ weight.T
    assert ((layer(values) - bias - exact).norm(dim=1) < 0.02 * exact.norm(dim=1)).all()
    assert torch.equal(layer(torch.zeros(1, 64))[0], bias)
    values[0, 0] = torch.nan
    assert layer(values).isnan().any(1).tolist() == [True, False, False]


def test_a_loop_ends_where_it_first_comes_round(predictor):
    search = predictor._transcriber.whisper._search
    tokens = [search.first_time, 1, 2, *[7, 8] * 7]
    assert search._ending(tokens[:-1], 1000) is None
    assert search._ending(tokens, 1000) == (tokens[:13], True)


def test_each_side_of_a_call_is_heard_alone(predictor, speech):
    left, right = placed(9, (0, speech[0])), placed(9, (4, speech[1]))
    soundfile.write("call.wav", np.stack([left + 0.05 * right, right + 0.05 * left], 1), RATE)
    turns = predictor.predict("call.wav").turns
    assert [(turn.speaker, "talking" in turn.text) for turn in turns] == [("Channel 1", True), ("Channel 2", False)]
    assert "Mixed to mono" in predictor.predict("call.wav", one_turn=True, modalities="text").notices[1]


@pytest.mark.parametrize("decibels", [35, 50])
def test_a_soft_speaker_is_heard_beside_a_loud_one(predictor, speech, decibels):
    loud, soft = placed(14, (0, speech[0]), (7, speech[0])), placed(14, (3, speech[1]), (10, speech[1]))
    sound = 0.9 * loud / loud.max() + 0.9 * soft / soft.max() * 10 ** (-decibels / 20)
    soundfile.write("talk.wav", sound, RATE)
    turns = predictor.predict("talk.wav").turns
    assert [("sitting" in turn.text, "audio" in turn.modalities) for turn in turns] == [(False, True), (True, True)] * 2


def test_silence_and_noise_give_no_words(predictor):
    noise = np.random.default_rng(0).normal(0, 0.05, 6 * RATE)
    bursts = noise * (np.sin(np.arange(len(noise)) / 3000) > 0)
    soundfile.write("nothing.wav", np.r_[np.zeros(20 * RATE), noise, np.zeros(5 * RATE), bursts], RATE)
    result = predictor.predict("nothing.wav")
    assert (result.turns, result.notices) == ([], [describe_device("auto"), "No speech was found in nothing.wav."])


def test_a_silent_film_is_cut_evenly(predictor, tmp_path):
    turns = predictor.predict(write_media(tmp_path / "film.mp4", [scene((ANNA, 200, 90))] * 12, rate=1)).turns
    assert [(turn.start, turn.text, turn.modalities) for turn in turns] == [(at, "", ["video"]) for at in (0, 4, 8)]


def test_another_language_is_named_and_not_translated(predictor, real_data):
    result = predictor.predict(real_data / "javanese" / "clips" / "01-01-02_01.mp4", modalities="text")
    (turn,) = result.turns
    assert turn.transcribed_from in ("Javanese", "Indonesian", "Malay", "Sundanese")
    assert not {"the", "i", "you", "to", "is"} & set(turn.text.lower().split())
    assert f"may not read {turn.transcribed_from}" in result.notices[-1]


@given(st.lists(st.tuples(st.integers(0, 150), st.integers(MIN_TICKS, 2000)), max_size=30))
def test_windows_cover_the_speech_once_and_fit_whisper(stretches):
    active = np.array([is_on for off, on in stretches for is_on in [False] * off + [True] * on], bool)
    covered = np.zeros(len(active), int)
    for first, stop in windows(active):
        assert stop - first <= 30 * TICKS_A_SECOND
        covered[first:stop] += 1
    assert covered.max(initial=0) <= 1
    assert covered[active].all()


def test_extract_fills_empty_text_once_and_forget_removes_it(speech, tiny_paper, monkeypatch):
    soundfile.write("quiet.wav", np.zeros(RATE), RATE)
    rows = zip(("Ben", "Anna", "Ben", "Ben"), ("", "", "As typed.", ""), (*speech, speech[0], "quiet.wav"), strict=True)
    write_manifest(Path("calls.csv"), [dict(zip(("speaker", "text", "audio"), row, strict=True)) for row in rows])
    options = {"encoders": tiny_paper, "transcribe": True, "transcriber": WHISPER}
    result = fpkd.extract("calls.csv", **options)
    assert f"Whisper ({WHISPER}) transcribed 2 turns, and may err: English 2." in result.notices
    kids, dogs, typed, quiet = fpkd.open_cache().turns
    assert ("talking" in kids.text, "sitting" in dogs.text, typed.text, quiet.text) == (True, True, "As typed.", "")
    assert (kids.extra, typed.extra) == ({"transcribed_from": "English"}, {})

    monkeypatch.setattr(Transcriber, "whisper", None)
    assert fpkd.extract("calls.csv", **options).reused["text"] == 3
    fpkd.cache_forget(speaker="Anna", delete=True)
    kept = "".join(path.read_text() for path in Path("fpkd-cache/transcripts").iterdir())
    assert ("talking" in kept, "sitting" in kept) == (True, False)


@pytest.mark.parametrize(
    ("start", "text", "spans"),
    [
        (100, "the door.", [(0, 130)]),
        (100, "The dog.", [(0, 100), (100, 130)]),
        (110, "the door.", [(0, 100), (110, 130)]),
    ],
)
def test_last_words_that_are_heard_again_lengthen_their_sentence(start, text, spans):
    said = [Segment((0, 100), "Wait by the door.", "English")]
    add_segment(said, Segment((start, 130), text, "English"), 100)
    assert [segment.span for segment in said] == spans
