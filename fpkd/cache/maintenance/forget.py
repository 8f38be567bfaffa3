"""Removing a speaker or a dialogue from the cache, as when consent is withdrawn."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from fpkd.cache.folder import Cache
from fpkd.cache.index import Column, Index
from fpkd.cache.maintenance.deletion import Deletion, Removal, partial_files, read_indexes
from fpkd.core.copies import DIGITS
from fpkd.core.errors import FpkdError, IncompleteError
from fpkd.core.features import Absent, Cause
from fpkd.core.log import counted
from fpkd.core.turns import Turn, folded


@dataclass
class Forgetting:
    deleted: bool  # false for a preview
    turns: dict[str, int] = field(default_factory=dict)  # removed, by index
    masked: dict[str, int] = field(default_factory=dict)  # other turns that lose a feature, by index
    removals: dict[str, Removal] = field(default_factory=dict)  # by folder
    runs: list[Path] = field(default_factory=list)  # to refit
    notices: list[str] = field(default_factory=list)


class Subject(NamedTuple):
    """A speaker or a dialogue."""

    kind: str
    name: str

    def has(self, speaker: str, dialogue: str) -> bool:
        return folded(speaker) == folded(self.name) if self.kind == "speaker" else dialogue == self.name


@dataclass(frozen=True)
class Traces:
    """How a run shows that it had their turns."""

    short_keys: set[str]  # these find the same recordings under any dataset's name
    untouched: dict[str, set[str]]  # by dataset, the ids of the only turns that are known to be clear of them
    namesakes: set[str]  # the datasets in which their name means somebody else
    subject: Subject


def forget(
    cache: str | Path,
    speaker: str | None,
    dialogue: str | None,
    dataset: str | Path | None,
    runs: str | Path,
    find_runs: Callable[[Path, Traces], list[Path]],
    *,
    delete: bool,
) -> Forgetting:
    """A feature that no remaining turn accounts for may be theirs, and goes too."""
    if bool(folded(speaker or "")) == bool(dialogue):
        raise FpkdError("Name whom to forget with either --speaker or --dialogue.")
    subject = Subject("dialogue", dialogue) if dialogue else Subject("speaker", speaker or "")
    folder, runs = Cache(cache), Path(runs).expanduser()
    scope = {name for name, _ in folder.matching(dataset, None)}
    if dataset is not None and not scope:
        raise FpkdError(f"No extraction in {folder.folder} matches --dataset {dataset}. `fpkd cache info` lists them.")
    before = read_indexes(folder)
    theirs = {
        path: [index.dataset in scope and subject.has(turn.speaker, turn.dialogue) for turn in index.turns]
        for path, index in before.items()
    }
    keys = {key for path, index in before.items() for key in _tainted(index, theirs[path])}
    after = {path: _without(index, theirs[path], keys) for path, index in before.items()}

    deletion = Deletion(folder)
    kept = {key for index in after.values() for column in index.columns.values() for key in column.keys if key}
    deletion.add_shards(folder.shards(), lambda store: kept)
    deletion.add_transcripts(after.values())
    deletion.add_files([*partial_files(folder), *folder.absence_lists(), *folder.receipts()])
    changed = [path for path in after if after[path] is not before[path] and deletion.may_change(path)]
    deletion.add_files(path for path in changed if not after[path].turns)

    result = Forgetting(delete, removals=deletion.removals)
    for path in changed:
        result.turns[str(path)] = sum(theirs[path])
        result.masked[str(path)] = _forgotten(after[path]) - _forgotten(_without(before[path], theirs[path], set()))
    namesakes = {index.dataset for index in before.values()} - scope
    short_keys = {key[:DIGITS] for key in keys}
    result.runs = find_runs(runs, Traces(short_keys, _untouched(before, theirs, scope), namesakes, subject))
    result.notices = list(dict.fromkeys(_notices(subject, {path: after[path] for path in changed}, theirs, runs)))
    if delete:
        # The indexes go first. If this is cut short, their features are then in no index, and go the next time.
        for path in changed:
            if after[path].turns:
                after[path].write(path)
        folder.memo().keep_only(_files_in_use(after.values()))
        deletion.run()

    if deletion.links:
        raise IncompleteError(
            f"{counted(len(deletion.links), 'file')} that may hold their data can't be changed without "
            f"following a link. The first: {deletion.links[0]}\n"
            "Delete what the links lead to, or move it into the cache and forget again.",
            result,
        )
    if not any(map(any, theirs.values())):
        raise IncompleteError(_nobody(subject, before.values(), result), result)
    return result


def _tainted(index: Index, theirs: list[bool]) -> Iterator[str]:
    """The keys of their turns, and of the prompts that quote one."""
    for column in index.columns.values():
        context = column.settings.get("context", len(theirs)) if column.input == "text" else 0
        reach: Counter[str] = Counter()  # by dialogue, how many more of its prompts quote them
        for turn, entry, is_theirs in zip(index.turns, column.entries, theirs, strict=True):
            if entry == Absent(Cause.NOT_GIVEN):  # a turn with no words is in no prompt
                continue
            if isinstance(entry, str) and (is_theirs or reach[turn.dialogue] > 0):
                yield entry
            reach[turn.dialogue] = context if is_theirs else reach[turn.dialogue] - 1


def _without(index: Index, theirs: list[bool], keys: set[str]) -> Index:
    """Another turn that has one of the `keys` loses that feature. With nothing to change, it is the same index."""
    if not any(theirs) and all(keys.isdisjoint(column.keys) for column in index.columns.values()):
        return index
    places = [place for place, is_theirs in enumerate(theirs) if not is_theirs]

    def thinned(column: Column) -> Column:
        entries = (column.entries[place] for place in places)
        return replace(column, entries=[Absent(Cause.FORGOTTEN) if entry in keys else entry for entry in entries])

    sounds = [column.entries for column in index.columns.values() if column.input == "audio"]
    turns = [
        replace(turn, soundprint="") if any(entries[place] in keys for entries in sounds) else turn
        for place, turn in enumerate(index.turns)
    ]
    deviations = list(dict.fromkeys([*index.source.deviations, "some turns were removed with `fpkd cache forget`"]))
    return replace(
        index,
        source=replace(index.source, deviations=deviations),
        turns=[turns[place] for place in places],
        columns={modality: thinned(column) for modality, column in index.columns.items()},
    )


def _forgotten(index: Index) -> int:
    rows = zip(*(column.entries for column in index.columns.values()), strict=True)
    return sum(Absent(Cause.FORGOTTEN) in row for row in rows)


def _untouched(indexes: dict[Path, Index], theirs: dict[Path, list[bool]], scope: set[str]) -> dict[str, set[str]]:
    """By dataset, the ids of the turns in dialogues that they had no part in. A head sees a whole dialogue."""
    clear: dict[str, set[str]] = {dataset: set() for dataset in scope}
    touched: dict[str, set[str]] = {dataset: set() for dataset in scope}
    for path, index in indexes.items():
        if index.dataset in scope:
            dialogues = {turn.dialogue for turn, is_theirs in zip(index.turns, theirs[path], strict=True) if is_theirs}
            for turn in index.turns:
                (touched if turn.dialogue in dialogues else clear)[index.dataset].add(turn.id)
    return {dataset: clear[dataset] - touched[dataset] for dataset in scope}


def _files_in_use(indexes: Iterable[Index]) -> Iterator[str]:
    """The media of the turns, and the folders of the models."""
    for index in indexes:
        yield from (clip.path for turn in index.turns for clip in (turn.audio, turn.video) if clip)
        yield from (column.settings.get("model", "") for column in index.columns.values())


def _notices(subject: Subject, changed: dict[Path, Index], theirs: dict[Path, list[bool]], runs: Path) -> Iterator[str]:
    name = re.compile(rf"(?<![^\W\d_]){re.escape(folded(subject.name))}(?![^\W\d_])")  # not within a word
    for path, index in changed.items():
        if not any(theirs[path]):
            yield f"{index.dataset} has some of their words or recordings under another name. It keeps those turns."
        elif Path(index.source.path).exists() and not index.manifest_has_changed():
            yield f"{index.source.path} still has their turns. Remove them there, or `fpkd extract` brings them back."
        else:
            yield f"If {index.source.path} still has their turns, `fpkd extract` will bring them back."
        for column in index.columns.values():
            if any(theirs[path]) and (file := column.settings.get("file")):
                yield f"Features were imported from {file}. Remove their rows there too."
        if index.command:
            yield f"An extraction of {index.dataset} is unfinished. If it is still running, stop it and forget again."
        if subject.kind == "speaker" and (mentions := [turn.id for turn in index.turns if _mentions(turn, name)]):
            yield (
                f"The name stays in the words, ids, paths or other columns of {counted(len(mentions), 'other turn')} "
                f"of {index.dataset}, such as {mentions[0]}. Edit those, then extract and prune."
            )
    if not runs.is_dir():
        yield f"There is no folder {runs}, so no runs were searched. Name it with --runs."


def _mentions(turn: Turn, name: re.Pattern[str]) -> bool:
    paths = (clip.path for clip in (turn.audio, turn.video) if clip)
    return bool(name.search(folded(" ".join([turn.id, turn.dialogue, turn.text, *paths, *turn.extra.values()]))))


def _nobody(subject: Subject, indexes: Iterable[Index], result: Forgetting) -> str:
    names = {getattr(turn, subject.kind) for index in indexes for turn in index.turns}
    message = f"No extraction has a turn of the {subject.kind} {subject.name!r}."
    message += "".join(f" Did you mean {name!r}?" for name in difflib.get_close_matches(subject.name, names, n=1))
    if result.deleted:
        return f"{message}\nIf the name is right and they were taken out earlier, nothing of theirs is left now."
    return f"{message}\nIf the name is right and they were taken out earlier, --delete removes what may be left."
