"""A manifest's labels as their author meant them. Rows are keyed by their lines."""

import contextlib
import json
import re
import shlex
import statistics
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from fpkd.core.labels import SEPARATOR, classes_in, label_number, not_classes
from fpkd.core.log import counted
from fpkd.core.turns import Turn
from fpkd.pipeline.corpora.tables import SHOWN_OF_A_KIND, Row

COMPUTED = re.compile(r"0[.,]\d{5,6}")  # a confidence as fpkd writes it, and no rater does
SURVEY_HEADER = re.compile(r'\{"ImportId":|Open-Ended Response$')
SUMMARY = re.compile(
    r"((grand |sub ?-?)?totals?|sum|average|mean|count)\b[\s:=\d.,]*(\w+ \d+|rows|turns)?|```\w*", re.IGNORECASE
)


def without_summaries(rows: list[tuple[int, Row]], notices: list[str]) -> list[tuple[int, Row]]:
    """A spreadsheet's `Total` row has only that word and numbers. As a turn's text, it counts in a last row alone."""

    def is_summary(row: Row, *, is_last: bool) -> bool:
        words = [(column, cell) for column, cell in row.items() if cell and label_number(cell.rstrip("%")) is None]
        if len(words) != 1 or not SUMMARY.fullmatch(words[0][1]):
            return False
        return (
            not row.get("text")
            or label_number(row["text"]) is not None
            or (is_last and words[0][1][-1] != "." and len(row) > 1)
        )

    found = {line for line, row in rows if is_summary(row, is_last=line == rows[-1][0])}
    if found and len(found) < len(rows):
        notices.append(f"Skipping {counted(len(found), 'summary row')}, the first on line {min(found)}.")
        return [(line, row) for line, row in rows if line not in found]
    return rows


def without_more_headers(rows: list[tuple[int, Row]], notices: list[str]) -> list[tuple[int, Row]]:
    """Qualtrics writes the questions and their ids under the header, and SurveyMonkey the kinds of answer."""
    for count, (line, row) in enumerate(rows[:2], 1):
        if rows[count:] and any(SURVEY_HEADER.match(cell) for cell in row.values()):
            notices.append(f"Skipping the survey's header, to line {line}.")
            return rows[count:]
    return rows


def drop_own_predictions(rows: list[tuple[int, Row]], header: str, notices: list[str]) -> None:
    """Where the labels are the `emotion` that fpkd wrote, under any header, only changed ones are true labels."""
    confidences = [row["confidence"] for _, row in rows if row.get("confidence")]
    is_computed = sum(bool(COMPUTED.fullmatch(cell)) for cell in confidences) > len(confidences) / 2
    guesses = {n: guess for n, row in rows if row.get("label") and (guess := _guesses(row, is_computed)) is not None}
    uncorrected = [
        row for line, row in rows if line in guesses and (row["label"].lower() in guesses[line] or not guesses[line])
    ]
    for row in uncorrected:
        row["label"] = ""
    if uncorrected:
        notices.append(
            "The emotions are fpkd's own predictions, and only corrected ones are read as labels: "
            f"{len(guesses) - len(uncorrected):,} of {len(guesses):,}. "
            f"If you have checked them all, give --column {shlex.quote(f'label={header}')}."
        )
    elif not guesses and any(row.get("label") and "confidence" in map(str.lower, row) for _, row in rows[:100]):
        notices.append(
            f"The column {header} is read as true labels, although it has a confidence beside it. If it holds "
            "predictions, no score on them means anything: keep the p_ columns, and only corrected ones are read."
        )


def _guesses(row: Row, is_computed: bool) -> set[str] | None:
    """The most probable classes, or none if the probabilities are gone. None for a row that is no prediction."""
    cells = {column[2:]: cell for column, cell in row.items() if column.startswith("p_")}
    if row.get("probabilities", "").startswith("{"):
        with contextlib.suppress(ValueError):
            cells = {name: str(share) for name, share in json.loads(row["probabilities"]).items()}
    shares = {name.lower(): share for name, cell in cells.items() if (share := label_number(cell.lower())) is not None}
    if len(shares) > 1 and ("confidence" in row or "modalities" in row):
        return {name for name, share in shares.items() if share == max(shares.values())}
    return set() if "confidence" in row and ("modalities" in row or is_computed) else None


def classes_of(rows: list[tuple[int, Row]], notices: list[str]) -> dict[str, str | None]:
    """The class that each label cell stands for. None for a placeholder, a doubt, or several classes at once."""
    lines: dict[str, int] = {}
    for line, row in rows:
        lines.setdefault(row.get("label", ""), line)
    classes = classes_in(lines)
    if odd := [f"{cell!r} (line {lines[cell]})" for cell, name in classes.items() if name is None]:
        count = sum(classes.get(row.get("label", ""), "") is None for _, row in rows)
        listed = ", ".join(odd[:SHOWN_OF_A_KIND]) + (" and more" if odd[SHOWN_OF_A_KIND:] else "")
        has_several = any(name is None and SEPARATOR.search(cell.strip("/+")) for cell, name in classes.items())
        advice = " To learn several tags a turn, give `fit` --task tags." if has_several else ""
        notices.append(f"Not one class, and so no label for {counted(count, 'turn')}: {listed}.{advice}")
    return classes


def class_notices(turns: Mapping[int, Turn], path: Path) -> list[str]:
    """What will hinder `fit`. None stops an extraction: labels are in no feature, and other commands may not mind."""
    lines: dict[str | None, dict[str, int]] = {}  # by split, where each class first occurs
    for line, turn in turns.items():
        if turn.label:
            lines.setdefault(turn.split, {}).setdefault(turn.label, line)
    mend = "Changing labels later recomputes nothing."
    if not lines:
        return [f"{path} has no labels. They go in a column named label, or in one that `fit --target` names. {mend}"]
    counts = Counter(turn.label for turn in turns.values() if turn.label)
    if problem := not_classes(counts):
        return [f"`fit` will refuse {path}: {problem} {mend}"]
    taught = lines.get("train") or lines.get(None)
    if not taught:
        return []  # a set for `evaluate`
    notices = []
    if (rare := [name for name, count in counts.items() if count == 1]) and statistics.median(counts.values()) >= 4:
        notices.append(
            f"{path} has classes of one turn, which may be slips: {', '.join(rare[:SHOWN_OF_A_KIND])}. {mend}"
        )
    if len(taught) == 1:
        which = "training turn" if "train" in lines else "labelled turn"
        notices.append(f"{path} has a single class: every {which} is {min(taught)!r}, and `fit` needs two. {mend}")
    for split in ("dev", "test"):
        if unseen := [f"{name!r} (line {line})" for name, line in lines.get(split, {}).items() if name not in taught]:
            listed = ", ".join(unseen[:SHOWN_OF_A_KIND]) + (" and more" if unseen[SHOWN_OF_A_KIND:] else "")
            notices.append(f"{path} has classes in {split} that train lacks, and no head can predict: {listed}. {mend}")
    return notices
