from fpkd.core.turns import Turn
from fpkd.pipeline.encoders.prompts import build_prompts
from fpkd.pipeline.presets import TextSettings


def spelt(rows, **settings):
    turns = [Turn(str(n), *row) for n, row in enumerate(rows)]
    prompts = build_prompts(turns, TextSettings(model="any", **settings))
    return [prompt and f"{''.join(prompt[:4])} <mask>{prompt.ending}" for prompt in prompts]


TALK = [("d", "Anna", "One."), ("d", "Ben", "Two."), ("d", "Anna", "Three."), ("d", "Ben", "It\u2019s  four.")]


def test_the_papers_prompt_is_eq_1_and_2():
    prompts = spelt(TALK, prompt="paper", context=2)
    assert prompts[0] == "In this talk: One. and One. make Anna feel <mask>"
    assert prompts[3] == "In this talk: Two. Three. It's four. and It's four. make Ben feel <mask>"


def test_the_short_prompt():
    assert spelt(TALK)[3] == 'Ben: Two.\nAnna: Three.\nBen: "It\'s four." Ben feels <mask>.'


def test_context_stays_in_its_dialogue_and_skips_wordless_turns():
    prompts = spelt([("d", "Anna", "One."), ("e", "Ben", "Other."), ("d", "Ben", " "), ("d", "Anna", "Two.")])
    assert prompts[2:] == [None, 'Anna: One.\nAnna: "Two." Anna feels <mask>.']


def test_codes_get_neutral_names_that_nobody_else_has():
    assert spelt([("d", "Ses01F", "A."), ("d", "Ses01M", "B.")])[1] == 'Sam: A.\nAlex: "B." Alex feels <mask>.'
    assert spelt([("d", "Alex", "A."), ("d", "", "B.")])[1] == 'Alex: A.\nSam: "B." Sam feels <mask>.'
    assert len(set(spelt([(code, code, "Hi.") for code in ("actor01", "B", "SPEAKER_00", "Speaker A", "")]))) == 1
