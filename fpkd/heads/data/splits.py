"""Which labelled turns train a head, which choose its epoch, and which score it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fpkd.core.copies import Content, Seen
from fpkd.core.errors import FpkdError, require_choice
from fpkd.core.turns import SPLITS, Indices, Turn, folded
from fpkd.heads.data.groups import Grouper

TEST_PARTS = 5  # without folds, one part of so many is the test split
DEV_PARTS = 8  # and one part of so many of the rest is dev
NO_NAME = {"", "unknown", "unk", "na", "n/a", "nan", "null", "none", "?", "-"}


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


def divide(
    turns: Sequence[Turn],
    folds: int | None,
    group_by: str | None,
    usual_group: str | None,
    contents: Sequence[Content] | None = None,
) -> Splits:
    """`usual_group` is the corpus's own. A benchmark keeps its official turns, so it gives no `contents`."""
    labelled = [place for place, turn in enumerate(turns) if turn.label is not None]
    if not labelled:
        raise FpkdError("No turn has a label, so there is nothing to train on. Add a label column and extract again.")
    if group_by:
        require_choice("column to group by", group_by, ["speaker", "dialogue", "id", *turns[labelled[0]].extra])
    given = {split: [place for place in labelled if turns[place].split == split] for split in SPLITS}
    grouper = Grouper(turns, contents, group_by or usual_group)

    if folds or not any(given.values()):
        groups = grouper.groups(labelled, strict=bool(group_by))
        if len(groups.members) < (folds or 2):
            fewer = f"--folds {len(groups.members)}, or " if len(groups.members) > 2 else ""
            raise FpkdError(
                f"Divided by {groups.by}, the labelled turns form {len(groups.members)} groups, and "
                f"{folds or 2} are needed. Try {fewer}--group-by with a column that has more values, such as id."
            )
        tests = grouper.folds(groups, folds) if folds else [grouper.held_out(groups, TEST_PARTS, 0)]
        pairs = [(sorted(set(labelled) - set(test)), test) for test in tests]
        rule = f"{folds} folds by {groups.by}" if folds else f"test held out by {groups.by}"
        rule += ", in place of the given splits" if any(given.values()) else ""
        dev: list[int] = []
    elif not given["train"]:
        raise FpkdError("No labelled turn is in the train split. Mend the split column, or use --folds.")
    else:
        pairs, dev, rule = [(given["train"], given["test"])], given["dev"], "the given splits"

    result, dev_rules, copies = [], {}, Counter[str]()
    for number, (train, test) in enumerate(pairs):
        held = dev
        if not held:
            groups = grouper.groups(train, strict=False)
            if len(groups.members) < 2:
                raise FpkdError(
                    "The training turns are all of one dialogue, so no dev split can be set aside from them. "
                    "Add dialogues, or divide single turns with --group-by id."
                )
            held = grouper.held_out(groups, DEV_PARTS, number)
            dev_rules[groups.by] = True
        own = sorted(set(train) - set(held))
        scored = [_without_copies(held, own, contents, "dev"), _without_copies(test, [*own, *held], contents, "test")]
        copies.update(dev=len(dev) - len(scored[0]) if dev else 0, test=len(test) - len(scored[1]))
        result.append(Fold(*(np.array(sorted(side), np.intp) for side in (own, *scored))))
    if dev_rules:
        rule += f"; dev set aside from train by {' or '.join(dev_rules)}"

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
    is_given = not folds and all(given.values())
    return Splits(result, rule, is_given, not dev, len(speakers(labelled)), len(shared), unnamed, dict(+copies))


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
