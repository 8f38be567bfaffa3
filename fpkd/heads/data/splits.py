"""Which labelled turns train a head, which choose its epoch, and which score it."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fpkd.core.copies import Content, Seen
from fpkd.core.errors import FpkdError, require_choice
from fpkd.core.turns import DATASET_COLUMN, NO_NAME, SPLITS, Indices, Turn, folded
from fpkd.heads.data.groups import Grouper, cell_of

TEST_PARTS = 5  # without folds, one part of so many is the test split
DEV_PARTS = 8  # and one part of so many of the rest is dev
GIVEN = "the given splits"


class Fold(NamedTuple):
    train: Indices
    dev: Indices
    test: Indices


@dataclass(frozen=True)
class Splits:
    folds: list[Fold]
    rule: str
    is_given: bool  # whether all three splits are the corpus's own
    is_dev_set_aside: bool
    speakers: int
    shared_speakers: int  # on both sides of a fold: in its test turns (or else dev), and in those that it learned from
    nameless: int  # labelled turns whose speaker is not known
    copies: dict[str, int]  # by split, the turns that are not scored as they are copies of turns that were learned from


class Dataset(NamedTuple):
    name: str
    turns: Indices
    usual_group: str | None  # the column that the corpus's own folds follow


class _Division(NamedTuple):
    sides: list[tuple[list[int], list[int], list[int]]]  # each fold's train, dev and test
    rule: str
    is_dev_set_aside: bool


def divide(
    turns: Sequence[Turn],
    folds: int | None,
    group_by: str | None,
    usual_group: str | None,
    contents: Sequence[Content] | None = None,
    *,
    names: Sequence[Collection[str]] | None = None,
    datasets: Sequence[Dataset] = (),
) -> Splits:
    """`usual_group` is the corpus's own. A benchmark keeps its official turns, so it gives no `contents`.

    Both sides should have each of the turns' `names`, by default their labels. Joined `datasets` are each divided as
    they would be alone, unless they are the groups.
    """
    labelled = [place for place, turn in enumerate(turns) if turn.label is not None]
    if not labelled:
        raise FpkdError("No turn has a label that the label map keeps, so there is nothing to train on.")
    if group_by:
        columns = dict.fromkeys(column for place in labelled for column in turns[place].extra)
        require_choice("column to group by", group_by, ["speaker", "dialogue", "id", *columns])
    grouper = Grouper(turns, contents, group_by or usual_group, names or [[turn.label or ""] for turn in turns])
    has_splits = any(turns[place].split for place in labelled)

    if group_by == DATASET_COLUMN and (datasets or folds or not has_splits):
        divisions = {"": _by_dataset(grouper, labelled, folds)}
    elif datasets:
        divisions = {own.name: _of_dataset(grouper, own, folds, group_by) for own in datasets}
    else:
        divisions = {"": _division(grouper, labelled, folds, strict=bool(group_by))}
    rules = {name: division.rule for name, division in divisions.items()}
    rule = min(rules.values()) if len(set(rules.values())) == 1 else ". ".join(map(": ".join, rules.items()))

    result, copies = [], Counter[str]()
    for sides in zip(*(division.sides for division in divisions.values()), strict=True):
        train, dev, test = ([place for side in own for place in side] for own in zip(*sides, strict=True))
        if not train:
            raise FpkdError("No labelled turn is in the train split. Mend the split column, or use --folds.")
        scored = [_without_copies(dev, train, contents, "dev"), _without_copies(test, [*train, *dev], contents, "test")]
        given = not any(division.is_dev_set_aside for division in divisions.values())
        copies.update(dev=len(dev) - len(scored[0]) if given else 0, test=len(test) - len(scored[1]))
        result.append(Fold(*(np.array(sorted(side), np.intp) for side in (train, *scored))))

    nameless = {speaker for speaker in {turn.speaker for turn in turns} if folded(speaker) in NO_NAME}

    def speakers(*sides: Sequence[int] | Indices) -> set[str]:
        return {turns[place].speaker for side in sides for place in side} - nameless

    shared = {
        speaker
        for train, dev_side, test in result
        for speaker in (
            speakers(test) & speakers(train, dev_side) if len(test) else speakers(dev_side) & speakers(train)
        )
    }
    unnamed = sum(turns[place].speaker in nameless for place in labelled)
    is_given = rule == GIVEN and len(result[0].test) > 0
    is_set_aside = all(own.is_dev_set_aside for own in divisions.values() if own.sides[0][1])
    return Splits(result, rule, is_given, is_set_aside, len(speakers(labelled)), len(shared), unnamed, dict(+copies))


def _division(grouper: Grouper, labelled: list[int], folds: int | None, *, strict: bool) -> _Division:
    given = {split: [place for place in labelled if grouper.turns[place].split == split] for split in SPLITS}
    if not folds and any(given.values()):
        if given["dev"] or not given["train"]:
            return _Division([(given["train"], given["dev"], given["test"])], GIVEN, False)
        return _with_dev(grouper, [(given["train"], given["test"])], GIVEN)
    groups = grouper.groups(labelled, strict=strict)
    if len(groups.members) < (folds or 2):
        fewer = f"--folds {len(groups.members)}, or " if len(groups.members) > 2 else ""
        raise FpkdError(
            f"Divided by {groups.by}, the labelled turns form {len(groups.members)} groups, and "
            f"{folds or 2} are needed. Try {fewer}--group-by with a column that has more values, such as id."
        )
    tests = grouper.folds(groups, folds) if folds else [grouper.held_out(groups, TEST_PARTS, 0)]
    rule = f"{folds} folds by {groups.by}" if folds else f"test held out by {groups.by}"
    rule += ", in place of the given splits" if any(given.values()) else ""
    return _with_dev(grouper, [(sorted(set(labelled) - set(test)), test) for test in tests], rule)


def _of_dataset(grouper: Grouper, dataset: Dataset, folds: int | None, group_by: str | None) -> _Division:
    labelled = [place for place in dataset.turns.tolist() if grouper.turns[place].label is not None]
    try:
        if not labelled:
            raise FpkdError("No turn has a label. Check --target and --label-map.")
        return _division(
            replace(grouper, column=group_by or dataset.usual_group), labelled, folds, strict=bool(group_by)
        )
    except FpkdError as error:
        raise FpkdError(f"In {dataset.name}: {error}") from error


def _by_dataset(grouper: Grouper, labelled: list[int], folds: int | None) -> _Division:
    """Leave one corpus out. Dev comes from the others' speakers, as a whole corpus would be too much to set aside."""
    corpora: dict[str, list[int]] = {}
    for place in labelled:
        corpora.setdefault(cell_of(grouper.turns[place], DATASET_COLUMN), []).append(place)
    if len(corpora) < (folds or 2):
        raise FpkdError(
            f"--group-by {DATASET_COLUMN} makes a fold of each dataset, and there are {len(corpora)}. "
            f"Give {'no --folds' if len(corpora) > 1 else 'another --dataset'}."
        )
    if "" in corpora or folds not in (None, len(corpora)):
        return _division(grouper, labelled, folds or 2, strict=True)
    pairs = [(sorted(set(labelled) - set(test)), test) for test in corpora.values()]
    return _with_dev(replace(grouper, column=None), pairs, f"{len(corpora)} folds by {DATASET_COLUMN}")


def _with_dev(grouper: Grouper, pairs: list[tuple[list[int], list[int]]], rule: str) -> _Division:
    """From each fold's train and test."""
    sides, dev_rules = [], {}
    for number, (train, test) in enumerate(pairs):
        groups = grouper.groups(train, strict=False)
        if len(groups.members) < 2:
            raise FpkdError(
                "The training turns are all of one dialogue, so no dev split can be set aside from them. "
                "Add dialogues, or divide single turns with --group-by id."
            )
        dev = grouper.held_out(groups, DEV_PARTS, number)
        dev_rules[groups.by] = True
        sides.append((sorted(set(train) - set(dev)), dev, test))
    return _Division(sides, f"{rule}; dev set aside from train by {' or '.join(dev_rules)}", True)


def _without_copies(scored: list[int], learned: list[int], contents: Sequence[Content] | None, split: str) -> list[int]:
    if not contents:
        return scored
    seen = Seen(contents[place] for place in learned)
    if not (kept := [place for place in scored if contents[place] not in seen]) and scored:
        raise FpkdError(
            f"Every {split} turn is a copy of a turn that the head learns from: it has the same clip, or the same "
            "words and no clip. Remove the copies, or give turns of one long file their start and end."
        )
    return kept
