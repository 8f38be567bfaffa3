"""A run, loaded once, that labels any number of recordings and dialogues."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self, get_args

from fpkd.cache.features import Cause, digest
from fpkd.cache.memo import FileMemo
from fpkd.cache.turn import Modality, Turn, parse_modalities
from fpkd.errors import FpkdError, require_choice
from fpkd.heads.runs import open_run
from fpkd.pipeline.corpora.manifest import read_manifest, turns_of_rows
from fpkd.pipeline.masked import Masked, too_many_faults
from fpkd.pipeline.transcription import DEFAULT_TRANSCRIBER, Listener, joined, tell_languages, with_words
from fpkd.prediction import subtitles as subtitle_files
from fpkd.prediction.folders import MEDIA_SUFFIXES, SOUND_SUFFIXES, Journal, find_recordings, lots, subtitles_beside
from fpkd.prediction.labelling import Labeller
from fpkd.prediction.outputs import require_one_timeline, require_out, write_prediction
from fpkd.prediction.recordings import Channels, Cutting, Recording, cut_recordings, subtitles_alone
from fpkd.prediction.results import PredictedTurn, Prediction
from fpkd.reporter import Reporter, counted

MANIFEST_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson", ".json")
KINDS_OF_INPUT = "INPUT is a recording, a folder, subtitles, or a manifest in CSV or JSON Lines."

Rows = Iterable[str | Mapping[str, object]]
Source = str | Path | Rows


@dataclass(frozen=True)
class _Call:
    cutting: Cutting
    modalities: tuple[Modality, ...]
    transcribe: bool | None
    allow_missing: bool
    explain: bool
    reporter: Reporter


class Predictor:
    """Models are loaded when they are first needed, and then kept. As a context manager it ends its decoders."""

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
        self._run = open_run(run)
        self.classes: list[str] = self._run.record["classes"]
        self.modalities = self._run.settings.modalities or ()
        self._labeller = Labeller(self._run, device, fold, seed, encoders)
        self._trained_with = self._run.record["source"].get("transcriber")
        self._listener = Listener(
            transcriber or self._trained_with or DEFAULT_TRANSCRIBER, language, device, FileMemo(None)
        )
        self._choices = [fold, seed, self._listener.name, language]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._listener.decoders.close()
        for extractor in self._labeller.extractors.values():
            extractor.decoders.close()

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
        root: str | Path | None = None,
        allow_missing: bool = False,
        explain: bool = False,
        quiet: bool = False,
    ) -> Prediction:
        """`source` is a path, or a dialogue's turns as strings or as rows of a manifest. The rest are the command's."""
        began = time.monotonic()
        require_choice("value of --channels", channels, get_args(Channels))
        chosen = parse_modalities(modalities) if modalities else self.modalities
        for modality in chosen:
            require_choice("modality of this run", modality, self.modalities)
        path = _path(source) if isinstance(source, str | Path) else None
        cues, file, base = (_path(given) if given else None for given in (subtitles, out, root))
        cutting = Cutting(channels, one_turn or text is not None, text or "")
        _check_options(path, cues, cutting)
        ending = file.suffix.lower() if file else ""
        if file:
            require_out(file, [path, cues], faces="video" in chosen)
        call = _Call(cutting, chosen, transcribe, allow_missing, explain or ending == ".html", Reporter(quiet=quiet))

        failed: dict[str, str] = {}
        journal = Journal(None, None)
        if path and path.is_dir():
            if ending == ".vtt":
                raise FpkdError("WebVTT is for one recording. For a folder, give --out a .csv, .jsonl or .html file.")
            if file and not call.explain:  # a journal never holds pictures of faces
                options = [digest(self._run.record), self._choices, asdict(cutting), chosen, transcribe]
                journal = Journal(file.with_name(f"{file.name}.unfinished"), options)
            labelled, failed = self._folder(path, journal, call)
        else:
            if isinstance(source, str | Path):
                turns = self._read(_path(source), cues, base, call)
            else:
                turns = self._filled(_present(_dialogue(source, base), call), call)
            if ending == ".vtt":
                require_one_timeline(turns)
            labelled = self._labeller.label(turns, chosen, call.reporter, explain=call.explain)

        text_encoder = self._run.record["features"]["text"]["settings"]["model"] if "text" in chosen else None
        tell_languages((turn.transcribed_from for turn in labelled), self._listener.name, text_encoder, call.reporter)
        seconds = round(time.monotonic() - began, 2)
        result = Prediction(
            self._run.folder, self.classes, list(chosen), labelled, failed, call.reporter.notices, file, seconds
        )
        if file:
            write_prediction(result, file)
        if journal.path and not failed:
            journal.path.unlink(missing_ok=True)
        return result if explain else replace(result, turns=[replace(turn, explanation=None) for turn in labelled])

    def _read(self, path: Path, cues: Path | None, root: Path | None, call: _Call) -> list[Turn]:
        if path.suffix.lower() in subtitle_files.SUFFIXES:
            if "text" not in call.modalities:
                raise FpkdError(f"This run does not read text. Give it the recording, and --subtitles {path}.")
            return subtitles_alone(path)
        if path.suffix.lower() in MANIFEST_SUFFIXES:
            return self._filled(_present(read_manifest(path, root, for_training=False).turns, call), call)
        if not (cues or call.cutting.one_turn):
            cues = subtitles_beside(path, call.reporter)
        turns, failed = self._cut([Recording(path.name, path.absolute(), cues)], call)
        if failed:
            advice = "" if path.suffix.lower() in MEDIA_SUFFIXES else f"\n{KINDS_OF_INPUT}"
            raise FpkdError(f"Can't use {path}: {failed[path.name]}{advice}")
        return turns

    def _cut(self, recordings: Sequence[Recording], call: _Call) -> tuple[list[Turn], dict[str, str]]:
        # A run that will be refused is refused before Whisper's work.
        has_video = any(recording.path.suffix.lower() not in SOUND_SUFFIXES.split() for recording in recordings)
        self._labeller.prepare(m for m in call.modalities if m != "video" or has_video)
        cut = cut_recordings(recordings, call.cutting, call.modalities, self._listener, call.reporter)
        return self._filled(cut.turns, replace(call, transcribe=call.transcribe is not False)), cut.failed

    def _filled(self, turns: list[Turn], call: _Call) -> list[Turn]:
        """Unless told, Whisper fills empty text where no turn has any, or where the run was trained on its words."""
        wanted = call.transcribe
        if wanted is None:
            wanted = bool(self._trained_with) or not any(turn.text for turn in turns)
        if not wanted or "text" not in call.modalities:
            return turns
        clips = {turn.id: turn.audio for turn in turns if turn.audio and not turn.text}
        if clips:
            self._labeller.prepare(["text"])
        heard = dict(self._listener.hear(clips, call.reporter))
        return [with_words(turn, *joined(heard.get(turn.id, []))) for turn in turns]

    def _folder(self, folder: Path, journal: Journal, call: _Call) -> tuple[list[PredictedTurn], dict[str, str]]:
        recordings = find_recordings(folder)
        if call.cutting.one_turn:
            recordings = [recording._replace(subtitles=None) for recording in recordings]
        done = {r.name: before for r in recordings if (before := journal.recall(r)) is not None}
        if done:
            call.reporter.notice(f"Resuming: {counted(len(done), 'recording')} of {len(recordings):,} done before.")
        failed: dict[str, str] = {}
        left = [recording for recording in recordings if recording.name not in done]
        with call.reporter.progress("recordings", len(left), "file") as bar:
            for lot in lots(left):
                turns, faults = self._cut(lot, call)
                by_name = defaultdict(list)
                for turn in self._labeller.label(turns, call.modalities, call.reporter, explain=call.explain):
                    by_name[turn.dialogue].append(turn)
                for recording in lot:
                    if recording.name not in faults:
                        done[recording.name] = by_name[recording.name]
                        journal.add(recording, done[recording.name])
                failed |= faults
                bar.update(len(lot))
        if not done:
            name, why = next(iter(failed.items()))
            raise FpkdError(f"None of the recordings in {folder} can be used. The first is {name}: {why}")
        return [turn for recording in recordings for turn in done.get(recording.name, [])], failed


def _path(given: str | Path) -> Path:
    return Path(given).expanduser()


def _present(turns: list[Turn], call: _Call) -> list[Turn]:
    """As in `extract`, many missing files mean a wrong folder, and not turns without sound or face."""
    masked = [
        Masked(turn.id, modality, Cause.MISSING_FILE, "", clip.path)
        for turn in turns
        for modality in call.modalities
        if (clip := turn.clip(modality)) and not os.path.isfile(clip.path)
    ]
    if not call.allow_missing and (problem := too_many_faults(masked, len(turns))):
        raise FpkdError(f"{problem}\nGive the media's folder with --root, or go without them with --allow-missing.")
    return turns


def _dialogue(source: Rows, root: Path | None) -> list[Turn]:
    """Rows that name no dialogue are one."""
    if isinstance(source, Mapping):
        raise FpkdError("Give a list of turns, even for one: [{'text': ...}].")
    rows = [{"dialogue": "1", **({"text": row} if isinstance(row, str) else row)} for row in source]
    return turns_of_rows(rows, root or Path.cwd())


def _check_options(path: Path | None, cues: Path | None, cutting: Cutting) -> None:
    for given in (path, cues):
        if given and not (os.path.isfile(given) or os.path.isdir(given)):
            raise FpkdError(f"There is no file or folder {str(given)!r}.")
    is_folder = path is not None and path.is_dir()
    is_recording = path and not is_folder and path.suffix.lower() not in MANIFEST_SUFFIXES + subtitle_files.SUFFIXES
    if (cues or cutting.text) and not is_recording:
        raise FpkdError("--subtitles and --text are for one recording. In a folder, talk.srt goes with talk.mp4.")
    if cutting != Cutting() and not (is_recording or is_folder):
        raise FpkdError("--one-turn and --channels are for recordings. A manifest has start, end and channel columns.")
    if cutting.one_turn and (cues or cutting.channels == "split"):
        raise FpkdError("--one-turn and --text keep a recording whole, while --subtitles and --channels split cut it.")
