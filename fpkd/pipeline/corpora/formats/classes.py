"""A folder for each class, with a clip or a text in each file."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from fpkd.core.errors import FpkdError
from fpkd.core.log import counted
from fpkd.pipeline.corpora.clips import MEDIA_SUFFIXES
from fpkd.pipeline.corpora.columns import split_of
from fpkd.pipeline.corpora.formats.recordings import LOSSLESS, Media
from fpkd.pipeline.corpora.formats.roles import mostly_emotions
from fpkd.pipeline.corpora.tables import Row, read_text

TEXT_SUFFIXES = (".txt", ".lab")
SUFFIXES = (*sorted(MEDIA_SUFFIXES), *TEXT_SUFFIXES)
SPEAKER = re.compile(r"(actor|speaker|spkr?|subject|participant|talker)[\W_]*\d+", re.IGNORECASE)
NO_CLASS = re.compile(r"(session|ses|part|batch|fold|day)[\W_]*\d+|audios?|videos?|wavs?|clips|.*_splits.*", re.I)
SHOWN_CLASSES = 12


def folder_cells(name: Path) -> Row:
    """For a path within a dataset: its `split`, and its other folders as `folder1`, `folder2` and so on."""
    others = [part for part in name.parent.parts if not split_of(part)]
    cells = {f"folder{level}": part for level, part in enumerate(others, 1)}
    split = next(filter(split_of, name.parent.parts), None)
    return cells | {"split": split} if split else cells


def class_rows(folder: Path, files: Sequence[Path], chosen: Mapping[str, str], notices: list[str]) -> list[Row]:
    """Files of one name are one turn's sound, picture and words."""
    has_media = any(file.suffix.lower() in MEDIA_SUFFIXES for file in files)
    turns: dict[Path, dict[str, Path]] = {}
    for file in sorted(files, key=lambda file: (file.with_suffix(""), file.suffix.lower() in LOSSLESS)):
        column = "text" if file.suffix.lower() in TEXT_SUFFIXES else Media(str(file)).column
        turns.setdefault(file.relative_to(folder).with_suffix(""), {})[column] = file
    rows = []
    for name, own in turns.items():
        if own.keys() != {"text"} or (not has_media and len(name.parts) > 1):
            cells = {c: " ".join(read_text(p).split()) if c == "text" else str(p.absolute()) for c, p in own.items()}
            rows.append({"id": name.as_posix(), **cells, **folder_cells(name)})

    levels: dict[str, set[str]] = {}
    for row in rows:
        for column in filter(lambda column: column.startswith("folder"), row):
            levels.setdefault(column, set()).add(row[column])
    speakers = [level for level, names in levels.items() if all(map(SPEAKER.fullmatch, names))]
    roles = {"speaker": speakers[0]} if speakers and "speaker" not in chosen else {}
    if "label" not in chosen:
        roles["label"] = _class_level(
            {k: v for k, v in levels.items() if k not in (*speakers, *chosen.values())}, folder
        )
        names = sorted({name.lower() for name in levels[roles["label"]]})
        listed = ", ".join(names[:SHOWN_CLASSES]) + (" and more" if names[SHOWN_CLASSES:] else "")
        notices.append(f"Reading the folders' names as the classes of {counted(len(rows), 'turn')}: {listed}.")
    for row in rows:
        row |= {ours: row.pop(level, "") for ours, level in roles.items()}
    if "speaker" not in (*roles, *chosen):
        notices.append(
            "The speakers are not known, so one may be in both train and test. "
            "If a level of folders names them, give --column speaker=folder1, or that level's number."
        )
    return rows


def _class_level(levels: Mapping[str, set[str]], folder: Path) -> str:
    possible = [level for level, names in levels.items() if len(names) > 1 and not all(map(NO_CLASS.fullmatch, names))]
    possible = [level for level, names in levels.items() if mostly_emotions(list(names))] or possible
    if len(possible) == 1:
        return possible[0]
    if possible:
        listed = " or ".join(f"{level} ({', '.join(sorted(levels[level])[:3])})" for level in possible)
        raise FpkdError(
            f"Can't use {folder}: the classes may be the names in {listed}. Choose with --column label={possible[0]}."
        )
    raise FpkdError(
        f"{folder} has neither a folder for each class, nor ELAN files, TextGrids or transcripts. "
        "If it has a manifest, give that file. For clips without labels, give --column label=."
    )


def are_emotions(files: Sequence[Path]) -> bool:
    """Whether the folders that hold these files are named for emotions."""
    return mostly_emotions(list({file.parent.name for file in files}))
