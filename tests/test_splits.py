import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpkd import FpkdError
from fpkd.core.turns import Turn
from fpkd.heads.data.splits import divide


def talks(casts, **fields):
    """One dialogue for each string, with a turn for each of its letters, which is the speaker."""
    return [
        Turn(f"{number}-{place}", f"d{number}", speaker.strip(), **{"label": "joy"} | fields)
        for number, cast in enumerate(casts)
        for place, speaker in enumerate(cast)
    ]


def sides(turns, fold, field):
    return [{getattr(turns[place], field) for place in side} for side in fold]


def are_disjoint(sets):
    return sum(map(len, sets)) == len(set().union(*sets))


@given(st.lists(st.lists(st.text("ab", min_size=1, max_size=4), min_size=1, max_size=3), min_size=6, max_size=9))
def test_folds_share_no_speaker_and_test_every_turn_once(troupes):
    turns = talks([[f"{name}{n}" for name in cast] for n, casts in enumerate(troupes) for cast in casts])
    division = divide(turns, 3, None, None)
    assert sorted(place for fold in division.folds for place in fold.test) == list(range(len(turns)))
    for fold in division.folds:
        assert all(map(len, fold))
        assert sum(map(len, fold)) == len(turns)
        assert are_disjoint(sides(turns, fold, "speaker"))
    assert (division.rule, division.shared_speakers) == ("3 folds by speaker; dev set aside from train by speaker", 0)


def test_speakers_who_tie_every_dialogue_together():
    turns = talks(["ab", "bc", "cd", "de", "ea", "ac"])
    division = divide(turns, None, None, None)
    assert division.rule == "test held out by dialogue; dev set aside from train by dialogue"
    assert are_disjoint(sides(turns, division.folds[0], "dialogue"))
    assert (division.shared_speakers, division.speakers) == (2, 5)


def test_only_labelled_turns_tie_speakers():
    turns = talks("abcde") + talks("zzzzz", label=None)
    division = divide(turns, 5, None, None)
    assert division.rule.startswith("5 folds by speaker")
    assert all(place < 5 for fold in division.folds for side in fold for place in side)


def test_given_splits_stay_and_dev_is_carved_from_train():
    turns = talks("abcd", split="train") + talks("    a", split="test")[4:]
    division = divide(turns, None, None, None)
    assert [len(side) for side in division.folds[0]] == [3, 1, 1]
    assert (division.folds[0].test.tolist(), division.shared_speakers, division.is_given) == ([4], 1, False)


def test_group_by_overrides_the_rule():
    turns = [Turn(str(n), str(n), str(n), label="joy", extra={"room": "xyz"[n % 3]}) for n in range(12)]
    for fold in divide(turns, 3, "room", None).folds:
        assert [len({place % 3 for place in side}) for side in fold] == [1, 1, 1]


@pytest.mark.parametrize(
    ("turns", "folds", "column", "message"),
    [
        (talks("abc", label=None), None, None, "No turn has a label"),
        (talks("abc"), 5, None, "form 3 groups, and 5 are needed. Try --folds 3"),
        (talks(["abab"]), None, None, "--group-by"),
        (talks(["abab"], split="train"), None, None, "--group-by id"),
        (talks("abc", split="test"), None, None, "No labelled turn is in the train split"),
        (talks("abc"), 2, "room", "Choose from: speaker, dialogue, id"),
        (talks("ab "), 2, "speaker", "the turn 2-0 has none"),
    ],
)
def test_divide_fails(turns, folds, column, message):
    with pytest.raises(FpkdError, match=message):
        divide(turns, folds, column, None)
