"""A score never includes what the head trained on."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from support.caches import make, predicted, read_csv
from support.commands import Ran
from support.media import hum
from support.models import write_encoders
from support.runs import write_manifest

import fpkd
from fpkd import FpkdError
from fpkd.cache.index import Source
from fpkd.core.copies import Content, Seen, contents_of
from fpkd.core.turns import Clip, Turn
from fpkd.heads.data.splits import divide

QUICK = {"seeds": 1, "epochs": 2, "head": "linear", "quiet": True}
SENTENCE = "I never said that he took the money"


@pytest.fixture
def clips():
    """Rows with no id, of 8 speakers."""
    for n in range(32):
        soundfile.write(f"{n}.wav", hum(0.2, ("hap", "sad")[n % 2], n), 16000)
    return [{"speaker": f"s{n // 4}", "audio": f"{n}.wav", "label": "ab"[n % 2]} for n in range(32)]


@pytest.fixture
def extract(tiny_model):
    encoders = write_encoders(Path("x.toml"), audio=tiny_model("whisper"), text=tiny_model("roberta"))
    return lambda rows, name="own": fpkd.extract(
        write_manifest(Path(f"{name}.csv"), rows), name=name, encoders=encoders
    )


def split(turns, folds=None):
    return divide(turns, folds, None, None, contents_of(turns, [""] * len(turns)))


@pytest.mark.parametrize("folds", [None, 4])
def test_a_manifest_that_was_sorted_again_gives_the_runs_own_score(clips, extract, folds):
    extract(clips)
    fitted = fpkd.fit(**QUICK, folds=folds)
    extract(sorted(clips, key=lambda row: row["label"]))
    again = fpkd.evaluate(fitted.run, "own")
    assert (again.test.turns, again.test.accuracy) == (fitted.test.turns, fitted.test.accuracy)
    assert again.test.calibration_error == pytest.approx(fitted.test.calibration_error, abs=0.01)


def test_a_released_run_leaves_out_its_training_turns_after_a_new_sort():
    shutil.copytree(Path(__file__).parent / "formats/1", ".", dirs_exist_ok=True)
    rows = [row | {"split": ""} for row in read_csv(Path("talks.csv"))]
    ids = [row["id"] for row in rows]
    rows = [row | {"id": name} for row, name in zip(rows[-4:] + rows[:-4], ids, strict=True)]
    fpkd.extract(
        write_manifest(Path("talks.csv"), rows), name="talks", cache="cache", encoders="small", modalities="text,audio"
    )
    result = fpkd.evaluate("runs/fpkd", "talks", cache="cache")
    assert (result.test.turns, result.copies) == (4, 20)


def test_copies_across_the_users_splits_are_left_out_and_counted(clips, extract):
    shutil.copy("0.wav", "renamed.wav")
    rows = [row | {"split": "train" if n < 24 else "test"} for n, row in enumerate(clips)]
    extract([*rows, rows[-1] | {"audio": "renamed.wav"}, rows[-1] | {"audio": "1.wav"}])
    fitted = fpkd.fit(**QUICK)
    assert (fitted.test.turns, fitted.copies) == (8, {"test": 2})
    assert "Not scored: 2 test turns" in Ran("fit", "--set", "epochs=1").out
    assert fpkd.evaluate(fitted.run, "own", split="test").copies == 2
    assert "flatters" in fpkd.evaluate(fitted.run, "own", split="train").notices[-1]

    extract([clips[0] | {"audio": "renamed.wav", "start": 0.05, "end": 0.15}, clips[-1]], "other")
    assert (result := fpkd.evaluate(fitted.run, "other")).copies == result.test.turns == 1
    extract(clips[:4], "seen")
    with pytest.raises(FpkdError, match="has learned from every labelled turn"):
        fpkd.evaluate(fitted.run, "seen")


def test_our_splits_keep_copies_together():
    turns = [
        Turn(f"{n}", f"{n}", f"s{n}", audio=Clip(f"/{n}.wav"), label="ab"[n % 2], recording=f"r{n // 2}")
        for n in range(40)
    ]
    splits = split(turns, 5)
    assert splits.copies == {}
    for fold in splits.folds:
        assert all(set(side) == {n ^ 1 for n in side} for side in fold)


@pytest.mark.parametrize(
    ("learned", "scored", "is_copy"),
    [
        ({"audio": Clip("a", 10, 14)}, {"audio": Clip("a", 10.2, 14.1)}, True),
        ({"audio": Clip("a")}, {"audio": Clip("a", 60, 62)}, True),
        ({"audio": Clip("a", 10, 14)}, {"audio": Clip("a", 13.5, 17)}, False),
        ({"audio": Clip("a", 10, 14, channel=1)}, {"audio": Clip("a", 10, 14, channel=2)}, False),
        ({"text": SENTENCE}, {"text": f"{SENTENCE.upper()}!", "speaker": "Ben"}, True),
        ({"text": "Thank you so much."}, {"text": "Thank you so much."}, False),
        ({"text": SENTENCE, "audio": Clip("a")}, {"text": SENTENCE, "audio": Clip("b")}, False),
    ],
)
def test_what_is_a_copy(learned, scored, is_copy):
    first, second = contents_of([Turn("1", "1", **learned), Turn("2", "2", **scored)], "xy")
    assert (second in Seen([first])) == is_copy


def test_a_short_line_is_a_copy_after_the_same_lines():
    talks = [(SENTENCE, "No."), (SENTENCE, "No."), ("Will you be at home this evening?", "No.")]
    contents = contents_of([Turn("", str(n), text=line) for n, talk in enumerate(talks) for line in talk], "abcdef")
    assert [content in Seen(contents[:2]) for content in contents[2:]] == [True, True, False, False]


@given(st.lists(st.tuples(st.integers(0, 30), st.none() | st.integers(1, 10)), min_size=1, max_size=12))
def test_the_search_for_copies_misses_none(spans):
    first, *others = (Content("", "a", start, length and start + length) for start, length in spans)
    assert set(Seen(others).copies_of(first)) == {other for other in others if other.overlaps(first)}


def test_a_benchmark_keeps_its_official_turns():
    made = make(20, modalities=["text"])
    made.change([0, made.places("test")[0]], text=SENTENCE)
    source = Source("meld", "", ["anger", "joy", "neutral"], "emotion")
    official, own = (
        fpkd.fit(**QUICK, cache=made.write(name, source=kind)) for name, kind in (("a", source), ("b", None))
    )
    assert (official.test.turns, own.test.turns) == (24, 23)
    assert fpkd.evaluate(official.run, "made", cache="a", split="test").test.turns == 24


def test_turns_with_no_speaker_are_grouped_by_file_and_never_called_apart():
    turns = [
        Turn(f"{n}", f"{n}", f"s{n}" * (n % 2), audio=Clip(f"/{n // 4}.wav", n, n + 1), label="ab"[n % 2])
        for n in range(40)
    ]
    for fold in split(turns, 5).folds:
        assert not {n // 4 for n in fold.test} & {n // 4 for n in (*fold.train, *fold.dev)}

    made = make(20, splits=False)
    made.change(range(0, 120, 2), speaker="")
    made.write("fpkd-cache")
    ran = Ran("fit", "--set", "epochs=1", "--out", "run")
    for said in (ran.out, Path(fpkd.report("run")["file"]).read_text()):
        assert "No speaker is known for 60 turns, whose speakers may be on both sides" in said
        assert "0 of" not in said.partition("Split:")[2][:300]
    assert fpkd.fit(**QUICK).shared_speakers is None


@given(st.integers(0, 10**6), st.sampled_from([None, 3]), st.sampled_from(["column", "folder"]))
def test_every_class_and_corpus_is_on_both_sides(seed, folds, told_by):
    """A rare class and a small corpus have three speakers each."""
    rng, turns = np.random.default_rng(seed), []
    rare, small = rng.permutation(24)[:6].reshape(2, 3)
    for speaker in range(24):
        corpus = "small" if speaker in small else "large"
        where = {"extra": {"Corpus": corpus}} if told_by == "column" else {}
        for n in range(rng.integers(3, 7)):
            clip = Clip(f"/data/{corpus if told_by == 'folder' else 'all'}/{speaker}/{n}.wav")
            label = "rare" if speaker in rare and not n else "ab"[n % 2]
            turns.append(Turn(clip.path, clip.path, f"s{speaker}", corpus, clip, label=label, **where))
    for train, _, test in split(turns, folds).folds:
        for side in (train, test):
            assert ({turns[n].label for n in side}, {turns[n].text for n in side}) == (
                {"a", "b", "rare"},
                {"small", "large"},
            )


def test_a_class_of_one_speaker_is_trained_on():
    for lone in range(10):
        turns = [Turn(f"{n}", f"{n}", f"s{n // 3}", label="lone" if n == 3 * lone else "ab"[n % 2]) for n in range(30)]
        assert 3 * lone in split(turns).folds[0].train


@pytest.mark.parametrize(
    "arguments",
    [
        ("extract", "--dataset", "a.csv", "--dataset=b.csv"),
        ("fit", "--seeds", 1, "--seeds", 2),
        ("fit", "--set", "beta=0", "--set", "beta=1"),
        ("fit", "--seeds", 1, "--set", "seeds=2"),
        ("cache", "forget", "--speaker", "Anna", "--speaker", "Ben"),
    ],
)
def test_an_option_of_one_value_given_twice_fails(arguments):
    assert "takes one value" in Ran(*arguments, status=1).err


@pytest.mark.parametrize("later_turns", [False, True])
def test_dialoguernn_sees_no_further_than_its_context(later_turns):
    made = make(5, length=20, modalities=["text"])
    run = fpkd.fit(
        **QUICK | {"head": "dialoguernn"}, cache=made.write("fpkd-cache"), context=3, later_turns=later_turns
    ).run
    test = np.array(made.places("test"))
    before = predicted(run, test)
    made.values["text"][test[10]] += 5
    made.write("fpkd-cache")
    assert np.flatnonzero(np.abs(predicted(run, test) - before).max(1) > 1e-6).tolist() == list(
        range(7 if later_turns else 10, 14)
    )


def test_a_short_phrase_is_no_copy_even_where_its_feature_is_the_same():
    lines = [
        ("a", "Nobody told me about the train."),
        ("a", "What?"),
        ("b", "The cat is on the roof again."),
        ("b", "What?"),
    ]
    turns = [Turn(str(n), dialogue, text=text) for n, (dialogue, text) in enumerate(lines)]
    contents = contents_of(turns, [turn.text for turn in turns])  # as a sentence encoder's keys
    assert contents[3] not in Seen(contents[:2])


def test_two_raters_rows_of_one_short_item_are_copies():
    turns = [Turn(str(n), str(n), text="Oh no.", extra={"id (input)": item}) for n, item in enumerate("778")]
    first, second, other = contents_of(turns, ["key"] * 3)
    assert second in Seen([first])
    assert other not in Seen([first])


def test_a_line_without_its_punctuation_is_a_copy():
    texts = ["It's not that e-mail I was waiting for!", "its not that email i was waiting for"]
    first, second = contents_of([Turn(text, text, text=text) for text in texts], texts)
    assert second in Seen([first])
