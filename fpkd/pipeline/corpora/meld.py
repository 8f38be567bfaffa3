"""MELD (Poria et al., 2019): scenes from the series Friends, with one clip a turn."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from ftfy.fixes import fix_c1_controls

from fpkd.cache.index import Source
from fpkd.cache.memo import FileMemo
from fpkd.core.errors import FpkdError
from fpkd.core.turns import SPLITS, Clip, Split, Turn
from fpkd.pipeline.corpora.corpus import Corpus, Release, Request, folders_below
from fpkd.pipeline.corpora.tables import Faults, Row, parse_seconds, read_rows

PROTOCOLS = {
    "emotion": ["neutral", "joy", "surprise", "anger", "sadness", "disgust", "fear"],
    "sentiment": ["neutral", "positive", "negative"],
}
TURNS = {"train": 9989, "dev": 1109, "test": 2610}
CLIP_FOLDERS = {"train": "train_splits", "dev": "dev_splits_complete", "test": "output_repeated_splits_test"}
COLUMNS = ("utterance", "speaker", "emotion", "sentiment", "dialogue_id", "utterance_id", "starttime", "endtime")
EXTRA_COLUMNS = ("season", "episode", *PROTOCOLS)

# 132 test clips have a second cut under this prefix, which audits found to be the right one.
TWIN_PREFIX = "final_videos_test"
CLIP_RULES = ("matching", "plain")


def read_meld(request: Request) -> Corpus:
    root, protocol, clips, memo = request.root, request.protocol, request.clips, request.memo
    folders = folders_below(root, depth=3)
    twins: list[Path] = []

    def choose_clip(plain: Path, row: Row) -> Path:
        twin = plain.with_name(TWIN_PREFIX + plain.name)
        if clips == "matching" and twin.exists() and _misfit(twin, row, memo) <= _misfit(plain, row, memo):
            twins.append(twin)
            return twin
        return plain

    clip_folders = {split: _clip_folder(folders, split) for split in SPLITS}
    turns = [
        turn
        for split, folder in clip_folders.items()
        for turn in _turns(_table(folders, split), split, protocol, folder or root / CLIP_FOLDERS[split], choose_clip)
    ]

    counts = Counter(str(turn.split) for turn in turns)
    deviations = [
        f"{split} has {counts[split]:,} turns, and the benchmark's has {expected:,}"
        for split, expected in TURNS.items()
        if counts[split] != expected
    ]
    absent: dict[str, str] = {}
    choices = {}
    if any(clip_folders.values()):
        choices["clips"] = f"{clips}: {len(twins)} test clips come from their {TWIN_PREFIX} twins"
    else:
        packed = any((folder / "train.tar.gz").exists() for folder in folders)
        why = (
            f"the clips in {root} are still packed in .tar.gz files" if packed else f"{root} has the CSVs and no clips"
        )
        absent = {"audio": why, "video": why}
    return Corpus(Source("meld", str(root), PROTOCOLS[protocol], protocol, None, deviations, choices), turns, absent)


def _table(folders: list[Path], split: Split) -> Path:
    name = f"{split}_sent_emo.csv"
    if path := next((folder / name for folder in folders if (folder / name).is_file()), None):
        return path
    advice = "Give MELD's folder with --root"
    if split == "train":
        advice += ", and unpack train.tar.gz, which holds this file"
    raise FpkdError(f"There is no {name} in or below {folders[0]}. {advice}.")


def _clip_folder(folders: list[Path], split: Split) -> Path | None:
    named = (folder for name in (CLIP_FOLDERS[split], split) for folder in folders if folder.name.lower() == name)
    return next((folder for folder in named if any(folder.glob("dia*.mp4"))), None)


def _turns(
    table: Path, split: Split, protocol: str, folder: Path, choose_clip: Callable[[Path, Row], Path]
) -> Iterator[Turn]:
    faults = Faults(table)
    rows = read_rows(table, {name: name for name in COLUMNS + EXTRA_COLUMNS}, ["utterance"], faults)
    if lacking := [name for name in COLUMNS if name not in rows[0][1]]:
        raise FpkdError(f"{table} lacks MELD's columns: {', '.join(lacking)}.")

    numbered: dict[tuple[int, int], Row] = {}
    for line, row in rows:
        if row[protocol].lower() not in PROTOCOLS[protocol]:
            faults.add(line, "the {} {!r} is not one of {}", protocol, row[protocol], ", ".join(PROTOCOLS[protocol]))
        if not (row["dialogue_id"].isdecimal() and row["utterance_id"].isdecimal()):
            faults.add(line, "Dialogue_ID and Utterance_ID must be whole numbers")
        elif numbered.setdefault((int(row["dialogue_id"]), int(row["utterance_id"])), row) is not row:
            faults.add(line, "an earlier row has the same Dialogue_ID and Utterance_ID")
    faults.raise_any()

    for (dialogue, utterance), row in sorted(numbered.items()):
        name = f"dia{dialogue}_utt{utterance}"
        # StartTime and EndTime are places in the episode. The clip is already cut.
        clip = Clip(str(choose_clip(folder / f"{name}.mp4", row)))
        yield Turn(
            id=f"{split}/{name}",
            dialogue=f"{split}/dia{dialogue}",  # the numbers restart in each split
            speaker=_repaired(row["speaker"]),
            text=_repaired(row["utterance"]),
            audio=clip,
            video=clip,
            label=row[protocol].lower(),
            split=split,
            extra={column: row[column] for column in EXTRA_COLUMNS if column in row and column != protocol},
        )


def _repaired(text: str) -> str:
    """The archive's CSVs have Windows punctuation as C1 controls, and no-break spaces."""
    return " ".join(fix_c1_controls(text).split())


def _misfit(clip: Path, row: Row, memo: FileMemo) -> float:
    """By how many seconds a clip's length misses the CSV's."""
    from fpkd.pipeline.media.container import duration

    seconds = memo.recall(clip, "seconds", duration) if clip.exists() else None
    start, end = parse_seconds(row["starttime"]), parse_seconds(row["endtime"])
    if seconds is None:
        return math.inf
    return abs(seconds - (end - start)) if start is not None and end is not None and end > start else 0.0


RELEASE = Release(read_meld, list(PROTOCOLS), ("MELD.Raw", "MELD", "meld"))
