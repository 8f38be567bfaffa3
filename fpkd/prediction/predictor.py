"""A run, loaded once, that labels any number of recordings and dialogues."""

import os
import time
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import ClassVar, Self, get_args

import xxhash

from fpkd.cache.memo import FileMemo, Transcripts
from fpkd.core.devices import describe_device
from fpkd.core.errors import FpkdError, require_choice
from fpkd.core.features import Cause
from fpkd.core.files import digest, keeping_edits
from fpkd.core.log import Log, counted
from fpkd.core.turns import INPUTS, Turn
from fpkd.heads.predictions import PredictedTurn
from fpkd.heads.run import Run
from fpkd.pipeline.absences import Absence, too_many_faults
from fpkd.pipeline.corpora.clips import MEDIA_SUFFIXES, SOUND_SUFFIXES
from fpkd.pipeline.corpora.columns import ColumnMap, parse_columns
from fpkd.pipeline.corpora.formats import annotations
from fpkd.pipeline.corpora.manifest import read_manifest
from fpkd.pipeline.corpora.subtitles import DOCUMENT_SUFFIXES, is_transcript, read_transcript
from fpkd.pipeline.imported import GivenByName
from fpkd.pipeline.speech.transcription import DEFAULT_TRANSCRIBER, Transcriber, describe_languages
from fpkd.prediction.calls import (
    MANIFEST_SUFFIXES,
    NO_COLUMNS,
    WAYS_ON,
    Call,
    Rows,
    check_options,
    dialogue_of,
    names_recording,
    with_files_present,
)
from fpkd.prediction.features import RunEncoders, describe_rows, imported_for
from fpkd.prediction.folders import (
    Journal,
    annotation_beside,
    annotation_files,
    chunks,
    faulty_annotations,
    find_recordings,
    has_words_alone,
    subtitles_beside,
    with_classes,
)
from fpkd.prediction.labelling import label_turns
from fpkd.prediction.outputs import FORMATS, TIMELINES, OutputFormat, Prediction, require_one_timeline
from fpkd.prediction.pairing import misfit
from fpkd.prediction.recordings import Channels, Cutting, Recording, cut_recordings, subtitles_alone, survey_jobs

KINDS_OF_INPUT = (
    "INPUT is a recording, a folder, a transcript, an ELAN file, a TextGrid, or a manifest in CSV, .xlsx or JSON Lines."
)

Source = str | Path | Rows


class BasePredictor:
    """Models are loaded when they are first needed, and then kept. As a context manager it ends its decoders."""

    formats: ClassVar[Mapping[str, OutputFormat]] = FORMATS

    def __init__(
        self,
        run: str | Path,
        *,
        fold: int | None = None,
        seed: int | None = None,
        encoders: str | Path | None = None,
        transcriber: str | Path | None = None,
        language: str | None = None,
        device: str = "auto",
    ) -> None:
        self._run = Run.load(run, device).loaded(fold, seed)
        self.classes, self.modalities = self._run.classes, self._run.modalities
        self._encoders = RunEncoders(self._run, encoders, device)
        self._trained_with = self._run.record.source.transcriber
        self._transcriber = Transcriber(
            transcriber or self._trained_with or DEFAULT_TRANSCRIBER, language, device, FileMemo(None)
        )
        self._language = language
        self._choices = [fold, seed, self._transcriber.name, language]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._transcriber.decoders.close()
        self._encoders.close()

    def predict(
        self,
        source: Source,
        *,
        subtitles: str | Path | None = None,
        out: str | Path | None = None,
        text: str | None = None,
        one_turn: bool = False,
        channels: Channels = "auto",
        transcribe: bool | None = None,
        modalities: str | Iterable[str] | None = None,
        features: GivenByName | None = None,
        columns: ColumnMap | None = None,
        root: str | Path | None = None,
        allow_missing: bool = False,
        explain: bool = False,
        quiet: bool = False,
    ) -> Prediction:
        """`source` is a path, or a dialogue's turns as strings or as rows of a manifest. The rest are the command's."""
        began = time.monotonic()
        require_choice("value of --channels", channels, get_args(Channels))
        chosen, log = self._run.chosen(modalities), Log(quiet=quiet)
        log.notice(describe_device(self._run.device))
        origins = [self._run.record.features[modality] for modality in chosen]
        path = _path(source) if isinstance(source, str | Path) else None
        cues, file, base = (_path(given) if given else None for given in (subtitles, out, root))
        cutting = Cutting(channels, one_turn or text is not None, text or "")
        named = parse_columns(columns)
        check_options(path, cues, cutting, bool(named))
        ending = file.suffix.lower() if file else ""
        inputs = {origin.input for origin in origins}
        if file:
            require_choice("ending of --out", ending, self.formats)
            self.formats[ending].require(file, [path, cues], "video" in inputs)
        imports = imported_for(self._run, features, chosen, log)
        explains = explain or bool(file and self.formats[ending].explains)
        call = Call(cutting, chosen, inputs, imports, named, transcribe, allow_missing, explains, log, FileMemo(None))

        failed: dict[str, str] = {}
        journal = Journal(None, None)
        if path and path.is_dir():
            if ending in TIMELINES:
                raise FpkdError(
                    f"{TIMELINES[ending]} is for one recording. For a folder, give --out a .csv, .jsonl or .html file."
                )
            if file and not call.explain:  # a journal never holds pictures of faces
                rows = {m: [own.ids, xxhash.xxh3_128_hexdigest(own.values.tobytes())] for m, own in imports.items()}
                flags = [transcribe, allow_missing]
                options = digest([self._run.record.model_dump(), self._choices, asdict(cutting), chosen, flags, rows])
                journal = Journal(file.with_name(f"{file.name}.unfinished"), options)
            labelled, failed = self._folder(path, base, journal, call)
            describe_rows(imports, {turn.id for turn in labelled}, log)
        else:
            if isinstance(source, str | Path):
                turns = self._read(_path(source), cues, base, call)
            else:
                turns = self._filled(with_files_present(dialogue_of(source, base, call), call), call)
            require_one_timeline(turns, ending)
            describe_rows(imports, {turn.id for turn in turns}, log)
            labelled = self._label(turns, call)
            if path and names_recording(path):
                if problem := self._unheard(turns, labelled, call):
                    raise FpkdError(f"Can't use {path}: {problem}")
            elif problem := too_many_faults(self._absences(turns, labelled, call), len(turns)):
                raise FpkdError(f"{problem}\n{WAYS_ON}")

        text_encoders = [origin.settings["model"] for origin in origins if origin.input == "text"]
        describe_languages((turn.transcribed_from for turn in labelled), self._transcriber.name, text_encoders, log)
        seconds = round(time.monotonic() - began, 2)
        result = Prediction(
            self._run.folder,
            self.classes,
            list(chosen),
            labelled,
            failed,
            call.log.notices,
            file,
            seconds,
            self._run.task.KIND,
            self._run.task.ranges,
        )
        if file:
            self._write(result, file)
        if journal.path and not failed:
            journal.path.unlink(missing_ok=True)
        return result if explain else replace(result, turns=[replace(turn, explanation=None) for turn in labelled])

    def _write(self, result: Prediction, file: Path) -> None:
        with keeping_edits(file) as copy:
            self.formats[file.suffix.lower()].write(result, file)
        if copy:
            result.notices.append(f"{file} may have been edited since fpkd wrote it, so it is kept as {copy.name}.")

    def _label(self, turns: Sequence[Turn], call: Call) -> list[PredictedTurn]:
        return label_turns(
            self._run, self._encoders, turns, call.modalities, call.imports, call.memo, call.log, explain=call.explain
        )

    def _absences(self, turns: Sequence[Turn], labelled: Sequence[PredictedTurn], call: Call) -> list[Absence]:
        """Those that count against going on."""
        return [
            Absence(turn.id, modality, Cause(cause), cause, clip.path)
            for turn, found in zip(turns, labelled, strict=True)
            for modality, cause in found.masked.items()
            if not call.allow_missing and (clip := turn.clip(self._run.record.features[modality].input))
        ]

    def _unheard(self, turns: Sequence[Turn], labelled: Sequence[PredictedTurn], call: Call) -> str | None:
        """What to tell the user, if too many of one recording's turns could not be read from it."""
        faults = [absence for absence in self._absences(turns, labelled, call) if absence.cause.is_file_fault]
        if not too_many_faults(faults, len(turns)):
            return None
        return (
            f"{len({fault.id for fault in faults}):,} of its {counted(len(turns), 'turn')} can't be read from it "
            f"({faults[0].cause}). It may be damaged or cut short, or have another recording's subtitles. "
            "To go on all the same, give --allow-missing."
        )

    def _prepare(self, call: Call, inputs: Container[str]) -> None:
        """So that a run that will be refused is refused before Whisper's work."""
        self._encoders.prepare([m for m in call.modalities if self._run.record.features[m].input in inputs])

    def _read(self, path: Path, cues: Path | None, root: Path | None, call: Call) -> list[Turn]:
        if (is_transcript(path) and not call.columns) or path.suffix.lower() in DOCUMENT_SUFFIXES:
            origin = read_transcript(path).origin
            if "text" not in call.inputs:
                raise FpkdError(f"This run does not read text. Give it the recording, and --subtitles {path}.")
            return [replace(turn, audio=None) if origin == "none" else turn for turn in subtitles_alone(path)]
        if path.suffix.lower() in MANIFEST_SUFFIXES:
            return self._manifest(path, root, call)
        if not cues and call.cutting == Cutting():
            cues = annotation_beside(path, call.log)
        if cues and annotations.is_annotation(cues):
            if call.cutting != Cutting():
                raise FpkdError(f"--channels is not for {cues}, whose tiers say who speaks.")
            return self._manifest(cues, root, call, recording=path)
        if call.columns:
            raise FpkdError(NO_COLUMNS)
        if cues and (why := misfit(cues, path, call.log)):
            raise FpkdError(f"Can't cut {path} by {cues}: {why}. Give SRT or WebVTT, or predict from either alone.")
        if not (cues or call.cutting.one_turn):
            cues = subtitles_beside(path, self._language, call.log)
        turns, failed = self._cut([Recording(path.name, path.absolute(), cues)], call)
        if failed:
            advice = "" if path.suffix.lower() in MEDIA_SUFFIXES else f"\n{KINDS_OF_INPUT}"
            raise FpkdError(f"Can't use {path}: {failed[path.name]}{advice}")
        return turns

    def _manifest(
        self,
        path: Path,
        root: Path | None,
        call: Call,
        recording: Path | None = None,
        files: Sequence[Path] | None = None,
    ) -> list[Turn]:
        corpus = read_manifest(
            path,
            root,
            columns=call.columns,
            for_training=False,
            needs_inputs=not call.imports,
            recording=recording,
            files=files,
        )
        for notice in corpus.notices:
            call.log.notice(notice)
        return self._filled(with_files_present(corpus.turns, call), call)

    def _cut(self, recordings: Sequence[Recording], call: Call) -> tuple[list[Turn], dict[str, str]]:
        has_video = any(recording.path.suffix.lower() not in SOUND_SUFFIXES.split() for recording in recordings)
        decoders = self._encoders.sound_decoders or self._transcriber.decoders
        with decoders.decode(survey_jobs(recordings)) as decoded:  # they start while the encoders are prepared
            self._prepare(call, INPUTS if has_video else ("text", "audio"))
            surveys = dict(decoded)
        cut = cut_recordings(recordings, surveys, call.cutting, call.inputs, self._transcriber, call.log)
        return self._filled(cut.turns, replace(call, transcribe=call.transcribe is not False)), cut.failed

    def _filled(self, turns: list[Turn], call: Call) -> list[Turn]:
        """Unless told, Whisper fills empty text where no turn has any, or where the run was trained on its words."""
        wanted = call.transcribe
        if wanted is None:
            wanted = bool(self._trained_with) or not any(turn.text for turn in turns)
        if not wanted or "text" not in call.inputs:
            return turns
        if any(turn.has("audio") and not turn.text for turn in turns):
            self._prepare(call, ["text"])
        return self._transcriber.fill(turns, Transcripts(None), call.memo, call.log)

    def _folder(
        self, folder: Path, root: Path | None, journal: Journal, call: Call
    ) -> tuple[list[PredictedTurn], dict[str, str]]:
        """What `extract` would read of its annotation files, and then the recordings that those are not about."""
        files = annotation_files(folder) if call.cutting == Cutting() else []
        annotated, taken, faulty = [], set(), {}
        if files or call.columns or has_words_alone(folder):
            try:
                turns = self._manifest(folder, root, call, files=files)
            except FpkdError:
                faulty = faulty_annotations(files, root or folder, call.columns)
                if not faulty or (call.columns and len(faulty) == len(files)):
                    raise
                sound = [file for file in files if file not in faulty]
                turns = self._manifest(folder, root, call, files=sound) if sound else []
            annotated = self._label(turns, call) if turns else []
            if problem := too_many_faults(self._absences(turns, annotated, call), len(turns)):
                raise FpkdError(f"{problem}\n{WAYS_ON}")
            if not files:
                return annotated, {}
            paths = {clip.path for turn in turns for clip in (turn.audio, turn.video) if clip}
            taken = {os.path.realpath(path) for path in (*paths, *map(str, files))}
        recordings = find_recordings(folder, self._language, call.log, paired=not call.cutting.one_turn, taken=taken)
        labelled, failed = self._recordings(recordings, journal, call)
        is_empty = len(failed) == len(recordings) and not annotated
        failed |= {file.relative_to(folder).as_posix(): why for file, why in faulty.items()}
        if is_empty:
            name, why = next(iter(failed.items()))
            raise FpkdError(f"None of the recordings in {folder} can be used. The first is {name}: {why}")
        return annotated + with_classes(labelled, recordings), failed

    def _recordings(
        self, recordings: Sequence[Recording], journal: Journal, call: Call
    ) -> tuple[list[PredictedTurn], dict[str, str]]:
        done = {r.name: before for r in recordings if (before := journal.recall(r)) is not None}
        if done:
            call.log.notice(f"Resuming: {counted(len(done), 'recording')} of {len(recordings):,} done before.")
        failed: dict[str, str] = {}
        left = [recording for recording in recordings if recording.name not in done]
        with call.log.progress("recordings", len(left), "file") as bar:
            for chunk in chunks(left):
                turns, faults = self._cut(chunk, call)
                given, labelled = defaultdict(list), defaultdict(list)
                for turn, found in zip(turns, self._label(turns, call), strict=True):
                    given[turn.dialogue].append(turn)
                    labelled[turn.dialogue].append(found)
                for recording in chunk:
                    name = recording.name
                    if problem := self._unheard(given[name], labelled[name], call):
                        faults[name] = problem
                    if name not in faults:
                        done[name] = labelled[name]
                        journal.add(recording, done[name])
                failed |= faults
                bar.update(len(chunk))
        return [turn for recording in recordings for turn in done.get(recording.name, [])], failed


def _path(given: str | Path) -> Path:
    return Path(given).expanduser()
