"""The tasks, and which one a target's values mean."""

import re
from collections import Counter

from fpkd.core.errors import FpkdError
from fpkd.core.labels import FEW_CLASSES, is_blank, not_classes
from fpkd.heads.data.labels import Columns
from fpkd.heads.tasks.classes import Classes
from fpkd.heads.tasks.scores import Regression, score_of
from fpkd.heads.tasks.tags import LIST, Tags, mark_of, tags_in
from fpkd.heads.tasks.task import Task

TASKS: dict[str, type[Task]] = {task.KIND: task for task in (Classes, Tags, Regression)}

SCORE_NAMES = re.compile(r"valence|arousal|activation|dominance|intensity|rating|score|^(val|act|aro|dom)$")
TAGGED_SHARE = 0.05  # with fewer cells of several labels than this, those may be raters' doubts


def task_of(columns: Columns) -> str:
    counts = Counter(cell for cells in columns.cells.values() for cell in cells if not is_blank(cell))
    named = ", ".join(columns.cells)
    if not counts:
        raise FpkdError(f"No turn has a value in {named}, so there is nothing to train on.")

    def doubt(why: str, *tasks: str) -> FpkdError:
        return FpkdError(f"The values of {named} {why}. Choose with {' or '.join(f'--task {t}' for t in tasks)}.")

    numbers = {cell: number for cell in counts if (number := score_of(cell)) is not None}
    is_numeric = sum(counts[cell] for cell in numbers) > counts.total() / 2
    is_marks = all(mark_of(cell) is not None for cell in counts)
    if is_numeric and not is_marks and all(SCORE_NAMES.search(column) for column in columns.cells):
        return Regression.KIND
    if len(columns.cells) > 1:
        if is_marks or is_numeric:
            return Tags.KIND if is_marks else Regression.KIND
        raise FpkdError(
            f"A run has one task, and {named} are not all scores. Fit them one by one, or as words with --task tags."
        )

    parts = {cell: [part.lower() for part in tags_in(cell)] for cell in counts}
    cells_with = Counter(part for own in parts.values() for part in set(own))
    several = [cell for cell, own in parts.items() if len(own) > 1 and max(map(cells_with.__getitem__, own)) > 1]
    if sum(counts[cell] for cell in counts if LIST.fullmatch(cell)) > counts.total() / 2:
        return Tags.KIND
    if is_numeric and not any(cell not in numbers for cell in several):
        if several and all(re.fullmatch(r"\d+(,(0|[1-9]\d?))?", cell) for cell in numbers):
            raise doubt(f"may be decimals or lists, as in {several[0]!r}", Regression.KIND, Tags.KIND)
        if not_classes(counts):
            return Regression.KIND
        if len(set(numbers.values())) > FEW_CLASSES:
            raise doubt("are whole numbers, which may be a scale or classes", Regression.KIND, Classes.KIND)
    elif sum(counts[cell] for cell in several) >= TAGGED_SHARE * counts.total():
        return Tags.KIND
    elif several:
        raise doubt(f"are mostly one label, but some are several, as in {several[0]!r}", Classes.KIND, Tags.KIND)
    return Classes.KIND
