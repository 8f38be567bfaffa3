"""Groups of turns that must stay on one side of a split, and sharing them out."""

import functools
import heapq
import itertools
import os
import random
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fpkd.core.copies import Content, Seen
from fpkd.core.errors import FpkdError
from fpkd.core.turns import Turn

TIED_SHARE = 0.9  # with more of the turns than this in one group, a rule ties too much together to be of use
CORPUS_COLUMNS = ("corpus", "dataset", "database", "source")
MOST_CORPORA = 20  # more folders than this are not corpora
EXCHANGES_TRIED = 40  # kinds of group from each side

Group = list[int]  # of turns
Stratum = tuple[str, str]  # a class or a corpus, which both sides should have


class Groups(NamedTuple):
    by: str
    members: list[Group]


@dataclass(frozen=True)
class Grouper:
    turns: Sequence[Turn]
    contents: Sequence[Content] | None
    column: str | None
    names: Sequence[Collection[str]]  # each turn's class, tags or scores

    def groups(self, places: list[int], *, strict: bool) -> Groups:
        """By the first rule that leaves enough apart: the column, speakers, files and then dialogues.

        Copies of a turn stay together, unless that would tie nearly everything.
        """
        turns, copies = [self.turns[place] for place in places], self._copies(places)

        def is_loose(members: list[Group]) -> bool:
            return max(map(len, members)) <= TIED_SHARE * len(places)

        def by(name: str, *ties: Sequence[Hashable]) -> Groups:
            with_copies = _tied(places, [*zip(*ties, strict=True)], copies) if any(copies) else []
            is_kept = with_copies and is_loose(with_copies)
            return Groups(name, with_copies if is_kept else _tied(places, [*zip(*ties, strict=True)]))

        if self.column:
            cells = [cell_of(turn, self.column) for turn in turns]
            if "" in cells:
                raise FpkdError(f"Can't group by {self.column}: the turn {turns[cells.index('')].id} has none.")
            if len((groups := by(self.column, cells)).members) > 1 or strict:
                return groups
        dialogues, speakers = [turn.dialogue for turn in turns], [turn.speaker for turn in turns]
        files = [clip and (turn.recording or clip.path) for turn in turns for clip in [turn.audio or turn.video]]
        # Where a turn's speaker is not known, it may be anybody in that file.
        doubtful = {file for file, speaker in zip(files, speakers, strict=True) if not speaker}
        files = [file if file in doubtful else None for file in files]
        rules: list[tuple[Any, ...]] = (
            [("speaker", dialogues, speakers, files), ("speaker", dialogues, speakers)] if any(speakers) else []
        )
        for name, *ties in [*rules, *([("file", dialogues, files)] if any(files) else [])]:
            if is_loose((groups := by(name, *ties)).members):
                return groups._replace(
                    by="dialogue" if name == "file" and len(groups.members) == len(set(dialogues)) else name
                )
        return by("dialogue", dialogues)

    def folds(self, groups: Groups, count: int) -> list[list[int]]:
        parts, strata = _parts(groups, count), self._strata(groups)
        for needy, other in itertools.permutations(parts, 2):
            _exchange(needy, other, strata)
        return [list(itertools.chain(*part)) for part in parts]

    def held_out(self, groups: Groups, of: int, fold: int) -> list[int]:
        """About one `of`th of the turns. Parts that are equally near that size take turns, from fold to fold."""
        parts = _parts(groups, min(of, len(groups.members)))
        parts = parts[fold % len(parts) :] + parts[: fold % len(parts)]
        aim = sum(map(len, groups.members)) / of
        held = min(parts, key=lambda part: abs(sum(map(len, part)) - aim))
        rest, strata = [group for part in parts if part is not held for group in part], self._strata(groups)
        _exchange(rest, held, strata, is_train=True)
        _exchange(held, rest, strata)
        return list(itertools.chain(*held))

    def _copies(self, places: list[int]) -> list[list[Hashable]]:
        """For each turn, what it shares with its copies among `places`."""
        if not self.contents:
            return []
        own = [self.contents[place] for place in places]
        sources = Counter(content.source for content in own)
        repeated = [c if c.soundprint or (c.source and sources[c.source] > 1) else None for c in own]
        seen = Seen(filter(None, repeated))
        return [[copy[1:] for copy in seen.copies_of(content)] if content else [] for content in repeated]

    def _strata(self, groups: Groups) -> dict[int, frozenset[Stratum]]:
        """Each group's, by its first turn. A corpus that is one group can't be on both sides, and is left out."""
        corpora = [{self._corpora[place] for place in group} for group in groups.members]
        spread = {name for name, count in Counter(itertools.chain(*corpora)).items() if count > 1}
        return {
            group[0]: frozenset(
                [*(("class", n) for place in group for n in self.names[place]), *(("corpus", c) for c in own & spread)]
            )
            for group, own in zip(groups.members, corpora, strict=True)
        }

    @functools.cached_property
    def _corpora(self) -> list[str]:
        """Each turn's, in a joined manifest: by a column that names it, or else by the folder where the clips part."""
        for column in self.turns[0].extra:
            names = [turn.extra.get(column, "") for turn in self.turns]
            if (
                re.sub(r"[\W_]*(name|id)?$", "", column.lower()) in CORPUS_COLUMNS
                and 1 < len(set(names)) <= MOST_CORPORA
            ):
                return names
        folders = [os.path.dirname(clip.path) if (clip := turn.audio or turn.video) else "" for turn in self.turns]
        parts = {folder: Path(folder).parts for folder in set(folders) - {""}}
        depth = len(Path(os.path.commonpath(list(parts))).parts) if parts else 0
        names = ["/".join(parts.get(folder, ())[: depth + 1]) for folder in folders]
        return names if self.contents and len(set(names)) <= MOST_CORPORA else [""] * len(names)


def cell_of(turn: Turn, column: str) -> str:
    return {"speaker": turn.speaker, "dialogue": turn.dialogue, "id": turn.id, **turn.extra}.get(column, "")


def _tied(
    places: list[int], ties: Sequence[Sequence[Hashable]], copies: Sequence[Sequence[Hashable]] = ()
) -> list[Group]:
    """Turns that have the same value in any position of `ties`, or share a copy, are in one group."""
    parents = list(range(len(places)))

    def root(number: int) -> int:
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    first: dict[Hashable, int] = {}
    for number, own in enumerate(ties):
        for tie in [*(pair for pair in enumerate(own) if pair[1]), *(copies[number] if copies else ())]:
            parents[root(number)] = root(first.setdefault(tie, number))
    members = defaultdict(list)
    for number, place in enumerate(places):
        members[root(number)].append(place)
    return list(members.values())


def _parts(groups: Groups, count: int) -> list[list[Group]]:
    """`count` parts of like size. The order is fixed, so that all runs on the same turns are scored alike."""
    members = groups.members.copy()
    random.Random(0).shuffle(members)
    parts: list[list[Group]] = [[] for _ in range(count)]
    sizes = [(0, number) for number in range(count)]
    for group in sorted(members, key=len, reverse=True):
        size, number = sizes[0]
        parts[number].append(group)
        heapq.heapreplace(sizes, (size + len(group), number))
    return sorted(parts, key=lambda part: min(group[0] for group in part))


def _exchange(
    needy: list[Group], other: list[Group], strata: Mapping[int, frozenset[Stratum]], *, is_train: bool = False
) -> None:
    """Moves or swaps groups until `needy` has all the strata that `other` can spare. Train takes even its last."""

    def kinds(groups: Iterable[Group]) -> list[Group]:
        return list({(strata[group[0]], len(group)): group for group in groups}.values())[:EXCHANGES_TRIED]

    while True:
        has, spare = (Counter(stratum for group in side for stratum in strata[group[0]]) for side in (needy, other))
        room = sum(map(len, other)) - sum(map(len, needy))
        options = []
        for given, back in itertools.product(kinds(g for g in other if strata[g[0]] - has.keys()), [[], *kinds(needy)]):
            comes, goes = strata[given[0]], strata[back[0]] if back else frozenset()
            gain = sum(not has[stratum] for stratum in comes)
            loses = any(has[stratum] == 1 for stratum in goes - comes)
            costs = sum(spare[stratum] == 1 for stratum in comes - goes)
            growth = len(given) - len(back)
            is_fair = is_train or (not costs and growth <= max(room / 2, len(given) / 2))
            if not loses and is_fair and (back or len(other) > 1):
                options.append(((-gain, costs, abs(growth)), given, back))
        if not options:
            return
        _, given, back = min(options)
        other[:] = [group for group in other if group is not given] + ([back] if back else [])
        needy[:] = [group for group in needy if group is not back] + [given]
