"""Which labelled turns train a head, which choose its epoch, and which score it."""

import heapq
import random
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fpkd.core.errors import FpkdError, require_choice
from fpkd.core.turns import SPLITS, Indices, Turn

TEST_PARTS = 5  # without folds, one part of so many is the test split
DEV_PARTS = 8  # and one part of so many of the rest is dev
TIED_SHARE = 0.9  # with more of the turns than this in one group, speakers tie the dialogues together


class Fold(NamedTuple):
    train: Indices
    dev: Indices
    test: Indices


class Groups(NamedTuple):
    """Sets of turns that must stay on one side."""

    by: str
    members: list[list[int]]


@dataclass(frozen=True)
class Splits:
    folds: list[Fold]
    rule: str
    is_given: bool  # whether all three splits are the corpus's own
    is_dev_carved: bool
    speakers: int
    shared_speakers: int  # on both sides of a fold: in its test turns (or else dev), and in those that it learned from


def divide(turns: Sequence[Turn], folds: int | None, group_by: str | None, usual_group: str | None) -> Splits:
    """Depends on which turns have labels, and never on what the labels are. `usual_group` is the corpus's own."""
    labelled = [place for place, turn in enumerate(turns) if turn.label is not None]
    if not labelled:
        raise FpkdError("No turn has a label, so there is nothing to train on. Add a label column and extract again.")
    if group_by:
        require_choice("column to group by", group_by, ["speaker", "dialogue", "id", *turns[labelled[0]].extra])
    given = {split: [place for place in labelled if turns[place].split == split] for split in SPLITS}
    columns = [group_by] if group_by else [usual_group] if usual_group else []

    if folds or not any(given.values()):
        groups = _groups(turns, labelled, columns, strict=bool(group_by))
        if len(groups.members) < (folds or 2):
            fewer = f"--folds {len(groups.members)}, or " if len(groups.members) > 2 else ""
            raise FpkdError(
                f"Divided by {groups.by}, the labelled turns form {len(groups.members)} groups, and "
                f"{folds or 2} are needed. Try {fewer}--group-by with a column that has more values, such as id."
            )
        tests = _parts(groups, folds) if folds else [_one_part(groups, TEST_PARTS, 0)]
        pairs = [(sorted(set(labelled) - set(test)), test) for test in tests]
        rule = f"{folds} folds by {groups.by}" if folds else f"test held out by {groups.by}"
        rule += ", in place of the given splits" if any(given.values()) else ""
        dev: list[int] = []
    elif not given["train"]:
        raise FpkdError("No labelled turn is in the train split. Mend the split column, or use --folds.")
    else:
        pairs, dev, rule = [(given["train"], given["test"])], given["dev"], "the given splits"

    result, dev_rules = [], {}
    for number, (train, test) in enumerate(pairs):
        held = dev
        if not held:
            groups = _groups(turns, train, columns, strict=False)
            if len(groups.members) < 2:
                raise FpkdError(
                    "The training turns are all of one dialogue, so no dev split can be carved from them. "
                    "Add dialogues, or divide single turns with --group-by id."
                )
            held = _one_part(groups, DEV_PARTS, number)
            dev_rules[groups.by] = True
        result.append(Fold(*(np.array(sorted(p), np.intp) for p in (set(train) - set(held), held, test))))
    if dev_rules:
        rule += f"; dev carved from train by {' or '.join(dev_rules)}"

    def speakers(*sides: Sequence[int] | Indices) -> set[str]:
        return {turns[place].speaker for side in sides for place in side} - {""}

    shared = {
        speaker
        for train, dev_side, test in result
        for speaker in (
            speakers(test) & speakers(train, dev_side) if len(test) else speakers(dev_side) & speakers(train)
        )
    }
    return Splits(result, rule, not folds and all(given.values()), not dev, len(speakers(labelled)), len(shared))


def _groups(turns: Sequence[Turn], places: list[int], columns: list[str], *, strict: bool) -> Groups:
    """By the first rule that gives two groups: the column, then speakers, then dialogues."""
    for column in columns:
        values = [_cell(turns[place], column) for place in places]
        if "" in values:
            raise FpkdError(f"Can't group by {column}: the turn {turns[places[values.index('')]].id} has none.")
        if len(members := _gathered(places, values)) > 1 or strict:
            return Groups(column, members)
    if any(turns[place].speaker for place in places):
        members = _gathered(places, _casts([turns[place] for place in places]))
        if max(map(len, members)) <= TIED_SHARE * len(places):
            return Groups("speaker", members)
    return Groups("dialogue", _gathered(places, [turns[place].dialogue for place in places]))


def _cell(turn: Turn, column: str) -> str:
    return {"speaker": turn.speaker, "dialogue": turn.dialogue, "id": turn.id, **turn.extra}.get(column, "")


def _gathered(places: list[int], values: Sequence[Hashable]) -> list[list[int]]:
    members = defaultdict(list)
    for place, value in zip(places, values, strict=True):
        members[value].append(place)
    return list(members.values())


def _casts(turns: list[Turn]) -> list[str]:
    """For each turn, one dialogue that stands for all those tied to its own by a chain of shared speakers."""
    parents = {turn.dialogue: turn.dialogue for turn in turns}

    def root(dialogue: str) -> str:
        while parents[dialogue] != dialogue:
            parents[dialogue] = dialogue = parents[parents[dialogue]]
        return dialogue

    first_seen: dict[str, str] = {}
    for turn in turns:
        if turn.speaker:
            parents[root(turn.dialogue)] = root(first_seen.setdefault(turn.speaker, turn.dialogue))
    return [root(turn.dialogue) for turn in turns]


def _parts(groups: Groups, count: int) -> list[list[int]]:
    """`count` parts of like size. The order is fixed, so that all runs on the same turns are scored alike."""
    members = groups.members.copy()
    random.Random(0).shuffle(members)
    parts: list[list[int]] = [[] for _ in range(count)]
    sizes = [(0, number) for number in range(count)]
    for group in sorted(members, key=len, reverse=True):
        size, number = sizes[0]
        parts[number] += group
        heapq.heapreplace(sizes, (size + len(group), number))
    return sorted(parts, key=min)


def _one_part(groups: Groups, of: int, turn: int) -> list[int]:
    """The part nearest to one `of`th of the turns. Equally near ones take turns, from fold to fold."""
    parts = _parts(groups, min(of, len(groups.members)))
    turn %= len(parts)
    aim = sum(map(len, parts)) / of
    return min(parts[turn:] + parts[:turn], key=lambda part: abs(len(part) - aim))
