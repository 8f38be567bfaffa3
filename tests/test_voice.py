"""Tones, music and steady noise get no emotion, and a voice never loses its sound."""

import subprocess
import sys

import numpy as np
import pytest
import soundfile
from support.media import hum

import fpkd
from fpkd.pipeline.speech.activity import activity, level_changes, levelled, levels_of
from fpkd.pipeline.speech.silero import speech_probabilities
from fpkd.pipeline.speech.voice import may_hold_voice
from fpkd.synthetic.voices import MANNERS, voice

RATE = 16000
TIME = np.arange(3 * RATE) / RATE
TUNE = (262, 330, 392, 523, 440, 349, 392, 392)
NOISE = np.random.default_rng(0).normal(0, 0.05, len(TIME))


def note(pitch, seconds, decay=0):
    time = TIME[: round(seconds * RATE)]
    return np.exp(-decay * time) * sum(0.2 / n * np.sin(2 * np.pi * n * pitch * time) for n in (1, 2, 3))


def band():
    """A held chord, a lead with vibrato, and a drum."""
    chord = sum(note(pitch, 3) for pitch in (55, 440, 523, 659, 784))
    phase = 2 * np.pi * np.cumsum(np.repeat(TUNE, len(TIME) // len(TUNE)) * (2 + 0.03 * np.sin(35 * TIME))) / RATE
    return (chord + 0.3 * np.sin(phase) + 0.2 * np.sin(2 * phase) + 8 * NOISE * np.exp(-15 * (TIME % 0.25))) / 4


SOUNDS = {
    "tone": 0.3 * np.sin(2 * np.pi * 440 * TIME),
    "buzz in hiss": note(100, 3) + NOISE / 5,
    "siren": 0.3 * np.sin(2 * np.pi * 800 * TIME + 200 * np.sin(2 * np.pi * TIME)),
    "beeps": np.sin(2 * np.pi * 1000 * TIME) * (TIME % 0.4 < 0.2) / 4,
    "plucked": np.concatenate([note(pitch, 0.4, 5) for pitch in TUNE]),
    "bowed": np.concatenate([note(pitch, 0.25) * np.hanning(RATE // 4) for pitch in TUNE]),
    "chords": np.concatenate([note(p, 0.5) + note(1.26 * p, 0.5) + note(1.5 * p, 0.5) for p in TUNE]) / 2,
    "noise": NOISE,
    "band": band(),
}


@pytest.mark.parametrize("name", SOUNDS)
def test_these_hold_no_voice(name):
    assert not may_hold_voice(SOUNDS[name].astype(np.float32))


@pytest.mark.parametrize("emotion", MANNERS)
def test_a_hum_is_a_voice(emotion):
    rng = np.random.default_rng(0)
    for seconds in (0.1, 0.75, 0.9, 1.2, 5):
        assert all(may_hold_voice(voice(emotion, seconds, pitch, rng)) for pitch in range(100, 260, 10))


@pytest.mark.parametrize("name", SOUNDS)
def test_speech_is_kept_under_any_of_them(real_data, name):
    for path in sorted((real_data / "ravdess" / "clips").iterdir())[::40]:
        speech = soundfile.read(path)[0]
        behind = np.resize(SOUNDS[name], len(speech)) * speech.std() / SOUNDS[name].std()
        assert may_hold_voice((speech + behind).astype(np.float32)), path.name


def test_the_model_gives_what_its_makers_code_gives():
    sound = np.r_[hum(1.5, "ang"), SOUNDS["plucked"]].astype(np.float32)
    np.save("sound.npy", sound)
    theirs = "silero_vad.load_silero_vad().audio_forward(torch.tensor(numpy.load('sound.npy'))[None], 16000)[0]"
    subprocess.run([sys.executable, "-c", f"import numpy, silero_vad, torch; numpy.save('out', {theirs})"], check=True)
    assert list(speech_probabilities(sound)) == pytest.approx(np.load("out.npy"), abs=1e-3)
    assert "silero_vad" not in sys.modules  # it would set torch's threads


def test_a_tone_gets_no_emotion(trained):
    soundfile.write("tone.flac", SOUNDS["tone"], RATE)
    with fpkd.Predictor(trained[0]) as predictor:
        (turn,) = predictor.predict("tone.flac", modalities="audio").turns
    assert (turn.emotion, turn.masked) == (None, {"audio": "no speech"})


def test_a_soft_phrase_is_found_raised_and_set_apart():
    pause = np.zeros(RATE, np.float32)
    sound = np.r_[hum(2, "ang"), pause, hum(2) / 300, pause]
    assert activity(levels_of(sound))[150:250].mean() > 0.5
    assert levelled(sound)[3 * RATE : 5 * RATE].std() > sound[: 2 * RATE].std() / 10
    assert level_changes(levels_of(sound)) == [pytest.approx(125, abs=10)]


def test_soft_noise_is_not_raised():
    sound = np.r_[hum(2, "ang"), np.zeros(RATE), NOISE / 200].astype(np.float32)
    assert levelled(sound) is sound
    assert not activity(levels_of(sound))[100:].any()


def test_a_codecs_ringing_after_a_tone_is_no_voice():
    ringback = 0.2 * (np.sin(2 * np.pi * 440 * TIME) + np.sin(2 * np.pi * 480 * TIME)) * (TIME < 2)
    soundfile.write("ring.ogg", ringback, RATE, subtype="OPUS")
    assert not may_hold_voice(soundfile.read("ring.ogg", dtype="float32")[0])


@pytest.mark.parametrize("decay", [2, 6, 15])
def test_a_chime_is_no_voice(decay):
    time = np.arange(64000) / 16000
    partials = np.sin(2 * np.pi * 880 * time) + 0.5 * np.sin(2 * np.pi * 1320 * time)
    assert not may_hold_voice((0.3 * np.exp(-decay * (time - 1).clip(0)) * (time > 1) * partials).astype(np.float32))
