"""Which of a dataset's turns a run may be scored on: those that its heads have not learned from."""

import numpy as np
from numpy.typing import NDArray

from fpkd.cache.joined import Joined
from fpkd.cache.reading import Extraction
from fpkd.core.copies import Content, Seen
from fpkd.core.errors import FpkdError, require_choice
from fpkd.core.files import digest
from fpkd.core.log import Log, counted
from fpkd.core.turns import SPLITS, Indices
from fpkd.heads.record import FoldRecord, Record

OWN_TEST = "the run's own test turns"


def choose_turns(
    extraction: Extraction, is_labelled: NDArray[np.bool_], run: Record, split: str | None, log: Log
) -> tuple[str, list[Indices], int]:
    """What they are, those that each fold's heads predict, and how many are left out as every head has seen them."""
    index, contents, parts = extraction.index, extraction.contents(), extraction.parts
    is_own = parts.keys() <= {run.dataset, *run.datasets} and bool(run.datasets) == isinstance(extraction, Joined)
    if split is None and is_own and (own := _unchanged_test(extraction, run, contents)):
        return OWN_TEST, own, 0
    asked, split = split, split or ("test" if any(turn.split == "test" for turn in index.turns) else "all")
    require_choice("split", split, [*SPLITS, "all"])
    if split != "all" and not any(turn.split for turn in index.turns):
        raise FpkdError(f"{index.dataset} has no splits of its own, so there is no {split} split. Leave --split out.")
    description = "all turns" if split == "all" else f"the {split} split"
    chosen = [number for number, turn in enumerate(index.turns) if split in ("all", turn.split)]
    if asked is None and split == "test":  # a joined dataset with no test split is scored whole, as it would be alone
        whole = [part.turns for part in parts.values() if all(turn.split != "test" for turn in part.index.turns)]
        chosen = sorted(chosen + [number for turns in whole for number in turns.tolist()])
    tested = {run.contents[turn].key for fold in run.folds for turn in fold.test} - {""} if run.contents else set()
    if asked is None and is_own and (same := [n for n, content in enumerate(contents) if content.key in tested]):
        description, chosen = f"{OWN_TEST}, found by their content", same
    # A benchmark's official test turns stay, unless the run has trained on that split.
    ids = {index.turns[number].id for number in chosen}
    is_benchmark = index.source.kind != "manifest" and not run.datasets
    is_official = is_own and is_benchmark and not any(ids.intersection([*f.train, *f.dev]) for f in run.folds)

    is_learned = [name in (run.dataset, *run.datasets) for name, part in parts.items() for _ in part.turns]

    def unseen(fold: FoldRecord) -> Indices:
        seen = Seen(() if is_official else run.learned(fold))
        # In the run's own data, even a short phrase with the same prompt may be the very turn that it trained on.
        return np.array(
            [n for n in chosen if not (contents[n] in seen or (is_learned[n] and contents[n].key in seen.keys))],
            np.intp,
        )

    by_fold = list(map(unseen, run.folds))
    copies = int(is_labelled[np.setdiff1d(chosen, np.concatenate(by_fold)).astype(np.intp)].sum())
    if copies and is_own and asked in ("train", "dev"):
        log.notice(f"As asked, this scores {counted(copies, 'turn')} that the run learned from, which flatters it.")
        return description, [np.array(chosen, np.intp)] * len(run.folds), 0
    if copies == is_labelled[chosen].sum() > 0:
        raise FpkdError(
            f"The run has learned from every labelled turn there ({description} of {index.dataset}), "
            "so none can be scored."
        )
    if copies:
        log.notice(f"Left out of the score, as the run learned from them or from copies: {counted(copies, 'turn')}.")
    return description, by_fold, copies


def _unchanged_test(extraction: Extraction, run: Record, contents: list[Content]) -> list[Indices] | None:
    """Each fold's test turns in these datasets, if their ids still stand for the same turns."""
    index, places = extraction.index, {turn.id: place for place, turn in enumerate(extraction.turns)}
    others = tuple(f"{name}/" for name in run.datasets if name not in extraction.parts)
    tests = [[turn for turn in fold.test if not turn.startswith(others)] for fold in run.folds]
    if not (any(tests) and all(places.keys() >= set(test) for test in tests)):
        return None
    if run.contents:
        is_same = all(contents[places[turn]].key == run.contents[turn].key for test in tests for turn in test)
    else:
        is_same = any(m in index.columns and digest(index.columns[m].keys) == f.keys for m, f in run.features.items())
    return [np.array([places[turn] for turn in test], np.intp) for test in tests] if is_same else None
