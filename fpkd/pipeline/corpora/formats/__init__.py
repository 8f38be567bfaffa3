"""Whatever a user keeps turns in, as a manifest's rows: a table, a workbook, annotations, transcripts or a folder."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fpkd.cache.index import files_below
from fpkd.core.errors import FpkdError
from fpkd.core.log import counted
from fpkd.pipeline.corpora.columns import COLUMNS, MEDIA_COLUMNS, SHEET, Rows, may_mean
from fpkd.pipeline.corpora.formats import annotations, classes, transcripts
from fpkd.pipeline.corpora.formats.annotations import TIER_COLUMNS, Dialogue, is_annotation
from fpkd.pipeline.corpora.formats.recordings import Media, MediaFinder, media_of
from fpkd.pipeline.corpora.tables import SHOWN_OF_A_KIND, Faults, Row, read_rows

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
OTHER_WORKBOOK_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
HEADERS = {name: name for name in COLUMNS + MEDIA_COLUMNS}


class Table(NamedTuple):
    rows: Rows
    chosen: Mapping[str, str]  # what is left of --column
    endings: Sequence[str] = ()  # of a folder's files that the rows depend on


def read_table(
    path: Path,
    root: Path | None,
    chosen: Mapping[str, str],
    one_of: Collection[str],
    faults: Faults,
    notices: list[str],
    *,
    recording: Path | None = None,
    files: Sequence[Path] | None = None,
) -> Table:
    """A table must have `one_of` those columns. A `recording` replaces an annotation file's own, and `files` are the
    annotation files to read in a folder."""
    chosen, ending = dict(chosen), "" if path.is_dir() else path.suffix.lower()
    sheet = chosen.pop(SHEET, None)
    theirs = {header.lower(): ours for ours, header in chosen.items()}

    @functools.cache
    def meaning(header: str) -> str | None:
        ours = theirs.get(header.lower()) or may_mean(header)
        return "audio" if ours == "media" else ours

    if ending in WORKBOOK_SUFFIXES:
        from fpkd.pipeline.corpora.formats.workbooks import workbook_rows

        return Table(workbook_rows(path, HEADERS, one_of, meaning, sheet, faults, notices), chosen)
    if ending in OTHER_WORKBOOK_SUFFIXES:
        raise FpkdError(f"Can't read {path}: save it as .xlsx or CSV.")
    if sheet:
        raise FpkdError(f"--column sheet= is for workbooks, and {path} is none.")
    if path.is_dir():
        return _folder(path, root, chosen, faults, notices, files)
    if is_annotation(path) or transcripts.is_transcript(path):
        return _dialogues(path, [path], MediaFinder(root), chosen, faults, notices, recording)
    return Table(read_rows(path, HEADERS, one_of, faults, meaning=meaning), chosen)


def _folder(
    folder: Path,
    root: Path | None,
    chosen: Mapping[str, str],
    faults: Faults,
    notices: list[str],
    files: Sequence[Path] | None,
) -> Table:
    """Annotation files come first, then folders that are named for emotions, transcripts, and any other classes."""
    found = files_below(folder, (*annotations.SUFFIXES, *transcripts.SUFFIXES, *classes.SUFFIXES))
    finder = MediaFinder(root or folder)
    if files := files or list(filter(is_annotation, found)):
        return _dialogues(folder, files, finder, chosen, faults, notices)._replace(endings=annotations.SUFFIXES)
    clips = [file for file in found if file.suffix.lower() in classes.SUFFIXES]
    if not classes.are_emotions(clips) and (files := list(filter(transcripts.is_transcript, found))):
        return _dialogues(folder, files, finder, chosen, faults, notices)._replace(endings=transcripts.SUFFIXES)
    rows = list(enumerate(classes.class_rows(folder, clips, chosen, notices), 1))
    faults.places |= {number: row["id"] for number, row in rows}
    return Table(rows, chosen, classes.SUFFIXES)


def _dialogues(
    source: Path,
    files: Sequence[Path],
    finder: MediaFinder,
    chosen: Mapping[str, str],
    faults: Faults,
    notices: list[str],
    recording: Path | None = None,
) -> Table:
    """Each file is one."""
    is_folder, said = source.is_dir(), list[str]()
    if is_annotation(files[0]):
        tiers = {o: t for o, t in chosen.items() if o in TIER_COLUMNS and not (is_folder and t.startswith("folder"))}
        dialogues = [annotations.read_annotations(file, tiers) for file in files]
        annotations.require_turns(dialogues, tiers, source)
        chosen = {ours: theirs for ours, theirs in chosen.items() if not tiers.get(ours)}
        notices.append(_tiers_notice(dialogues))
    else:
        dialogues = list(map(transcripts.read_transcript, files))
    media = {
        own.path: [Media(str(recording.absolute()))] if recording else finder.find(own.path, own.links, said)
        for own in dialogues
    }

    rows: Rows = []
    seen: dict[tuple[str, ...], Path] = {}
    for dialogue in _one_of_each(dialogues, media, said):
        name = dialogue.path.relative_to(source) if is_folder else Path(source.name)
        said += dialogue.notices if dialogue.turns else [f"{dialogue.path} has no turns."]
        for place, row in _rows(dialogue, name, media[dialogue.path], said):
            rows.append((len(rows) + 1, row))
            faults.places[len(rows)] = f"{name}, {place}" if is_folder else place
            file = row.get("audio") or row.get("video")
            if file and (first := seen.setdefault((file, row["start"], row["end"]), dialogue.path)) != dialogue.path:
                faults.add(len(rows), "{} has this turn too; keep one of the two files in the folder", first)
    if alone := [own.path for own in dialogues if not media[own.path]]:
        others = f" and {counted(len(alone) - 1, 'other file')}" if alone[1:] else ""
        notices.append(f"There is no recording with the name of {alone[0]}{others}. Give its folder with --root.")
    notices += said[:SHOWN_OF_A_KIND]
    if more := said[SHOWN_OF_A_KIND:]:
        notices.append(f"There are {len(more):,} more such notices about {source}.")
    return Table(rows, chosen)


def _rows(dialogue: Dialogue, name: Path, media: Sequence[Media], notices: list[str]) -> Iterator[tuple[str, Row]]:
    by_speaker = functools.cache(lambda speaker: media_of(speaker, media))
    shared, used = {"dialogue": name.as_posix(), **classes.folder_cells(name)}, set()
    for number, (place, turn, cells) in enumerate(dialogue.turns, 1):
        own = by_speaker(cells.get("speaker", ""))
        used.update(own)
        offset = own[0].offset if own else 0
        times = {"start": f"{max(turn.start + offset, 0):.6f}", "end": f"{turn.end + offset:.6f}"}
        files = {file.column: file.path for file in own}
        yield place, {"id": f"{name.as_posix()}:{number}", **shared, **files, **cells, **times}
    if used and (unused := [Path(own.path).name for own in media if own not in used]):
        notices.append(
            f"Not using {', '.join(unused)}, which {dialogue.path} links to: a turn has one sound and one picture, "
            "with the same offset."
        )


def _one_of_each(dialogues: list[Dialogue], media: Mapping[Path, list[Media]], notices: list[str]) -> list[Dialogue]:
    """Without fpkd's uncorrected predictions for a recording that has another file, or an ELAN file's export."""
    by_recording = defaultdict(list)
    for dialogue in dialogues:
        for file in [own.path for own in media[dialogue.path]] or [
            str(dialogue.path.with_name(dialogue.path.name.partition(".")[0]))
        ]:
            by_recording[file].append(dialogue)
    endings = (*annotations.SUFFIXES, ".json", *transcripts.SUFFIXES)
    skipped = {}
    for own in by_recording.values():
        own.sort(key=lambda dialogue: (dialogue.is_uncorrected, endings.index(dialogue.path.suffix.lower())))
        for other in own[1:]:
            if other.is_uncorrected or other.path.with_suffix("") == own[0].path.with_suffix(""):
                skipped[other.path] = own[0].path
    notices += [f"Skipping {path}, as {kept.name} is about the same recording." for path, kept in skipped.items()]
    return [dialogue for dialogue in dialogues if dialogue.path not in skipped]


def _tiers_notice(dialogues: Sequence[Dialogue]) -> str:
    tiers: dict[str, dict[str, None]] = defaultdict(dict)
    for dialogue in dialogues:
        for column, names in dialogue.read_as.items():
            tiers[column] |= dict.fromkeys(names)
    parts = [
        f"{', '.join(list(names)[:SHOWN_OF_A_KIND])}{' and more' * (len(names) > SHOWN_OF_A_KIND)} as {column}"
        for column, names in tiers.items()
    ]
    return f"Reading the tiers {'; '.join(parts)}. Choose otherwise with --column text=TIERS or label=TIERS."
