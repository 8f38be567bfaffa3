"""Which transcript goes with which recording, by the names that meeting tools give them."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fpkd.core.errors import FpkdError
from fpkd.core.log import Log
from fpkd.pipeline.corpora import subtitles
from fpkd.prediction.outputs import is_ours

READ_SUFFIXES = subtitles.SUFFIXES + subtitles.SHARED_SUFFIXES  # the best first
UNREAD_SUFFIXES = (*subtitles.DOCUMENT_SUFFIXES, ".dfxp", ".json3", ".lrc", ".smi", ".srv3", ".sub", ".ttml")

# These match names in small letters.
COPY = re.compile(r"(.*?)( ?\(\d{1,2}\))?", re.DOTALL)  # as a browser numbers its downloads
VIEW = re.compile(  # Zoom's views and picture sizes, and yt-dlp's formats
    r"(?:_(?:gallery|speaker|shared_screen|active_speaker)(?:_view)?|_(?:avo|gvo|as|gv|av)(?=_\d+x)|_audio_only"
    r"|_\d{3,4}x\d{3,4})+$|\.f\d{2,3}$"
)
ZOOM_LOCAL = re.compile(r"(?:audio|video)(\d{6,})|(?:zoom|audio_only)(?:_(\d+))?")
TITLED = re.compile(r"(.+?)(?:-\d{8}_\d{6}(?:utc)?-[^-]+|(?:-meeting | - |_)recording)")  # by Teams, Meet and Zoom
LANGUAGE = re.compile(r"\.([a-z]{2,3})(?:[-_][a-z0-9]+)*(?:\.(?:auto|sdh))?$|[-_]([a-z]{2})-[a-z]{2}$")
KIND = re.compile(r"(?:_otter[._]ai|(?:-meeting | - |[-._ ])(?:transcript|captions|subtitles)|\.cc)+$")
NAMELESS = re.compile(r"(?:meeting_saved_)?closed_captions?|(?:audio_)?transcript|captions|subtitles")


class Candidate(NamedTuple):
    path: Path
    language: str  # of the tag in its name


class Pairing:
    """Of the files in one folder. `language` is the one that the user says is spoken."""

    def __init__(self, recordings: Sequence[Path], others: Sequence[Path], language: str | None) -> None:
        self._language = language
        self._meetings: dict[str, set[str]] = defaultdict(set)  # by each name that their transcript may have
        for recording in recordings:
            for name in _names(recording):
                self._meetings[name].add(_meeting(recording))
        self._candidates: dict[str, list[Candidate]] = defaultdict(list)
        self.unclaimed = []  # named after no one recording
        for path in sorted(others, key=_preference):
            owner, tag = self._named_after(path)
            if path.suffix.lower() in READ_SUFFIXES and owner is not None:
                self._candidates[owner].append(Candidate(path, tag))
            elif path.suffix.lower() in READ_SUFFIXES + UNREAD_SUFFIXES:
                self.unclaimed.append(path)

    def _named_after(self, path: Path) -> tuple[str | None, str]:
        """The longest name that is one meeting's, and the language in the rest."""
        stem, copy = _stem(path)
        tag = LANGUAGE.search(KIND.sub("", stem))
        bare = KIND.sub("", LANGUAGE.sub("", KIND.sub("", stem)))
        language = tag[1] or tag[2] if tag else ""
        for name, own in ((stem, ""), (KIND.sub("", stem), ""), (bare, language), (VIEW.sub("", bare), language)):
            if meetings := self._meetings.get(name + copy):
                return name + copy if len(meetings) == 1 else None, own
        return "" if NAMELESS.fullmatch(bare) and len(self._meetings[""]) == 1 else None, language

    def transcript_of(self, recording: Path, log: Log) -> Path | None:
        """Says why it passes over any that is named after the recording, unless there is a better one."""
        found = [c for name in _names(recording) for c in self._candidates.get(name, []) if _is_usable(c.path)]
        found.sort(key=lambda candidate: (candidate.path.suffix.lower() == ".txt", bool(candidate.language)))
        originals = {c.language for c in found if c.path.stem.endswith("-orig")}  # as yt-dlp marks what is spoken
        spoken = {self._language[:2].lower()} if self._language else originals or {c.language for c in found} - {""}
        reasons = {}
        for path, language in found:
            if language and {language[:2]} != {tag[:2] for tag in spoken}:
                reasons[path] = "it may be a translation. To use it, give --language or --subtitles"
            elif why := _fault(path) or misfit(path, recording, log):
                reasons[path] = why
            else:
                return path
        for path, why in reasons.items():
            log.notice(f"Not using {path} for {recording.name}: {why}.")
        return None

    def strays(self, recording: Path) -> list[Path]:
        """Transcripts that may be the recording's, although their name or format keeps them from being used."""
        names, is_alone = tuple(filter(None, _names(recording))), len(self._meetings[""]) == 1
        return [
            path
            for path in self.unclaimed
            if (stem := _stem(path)[0]).startswith(names)
            or NAMELESS.fullmatch(stem)
            or (is_alone and path.suffix.lower() in subtitles.SUFFIXES)
            if path.suffix.lower() in UNREAD_SUFFIXES or _is_usable(path)
        ]


def misfit(transcript: Path, recording: Path, log: Log) -> str | None:
    """Why its times can't cut the recording. One that can't be read is reported when the recording is cut."""
    from fpkd.pipeline.media.container import sure_duration

    try:
        cues, origin = subtitles.read_transcript(transcript)
    except FpkdError:
        return None
    if origin == "none":
        return "it does not say when each turn starts"
    if origin == "first turn" or (origin == "folder" and cues[-1].start > (sure_duration(str(recording)) or 0)):
        return "it gives times of day, and the time at which the recording began is not known"
    if origin == "folder":
        log.notice(f"{transcript} gives times of day. They are counted from the time in its folder's name.")
    return None


def _fault(path: Path) -> str | None:
    """Of plain text, which need not be meant as a transcript: Zoom's chat may have the recording's name."""
    try:
        if path.suffix.lower() == ".txt":
            subtitles.read_transcript(path)
    except FpkdError as error:
        return str(error).rstrip(".")
    return None


def _stem(path: Path) -> tuple[str, str]:
    """Its name without the ending, and apart from that its number as a copy."""
    match = COPY.fullmatch(unicodedata.normalize("NFC", path.stem).lower())
    assert match
    return match[1], match[2] or ""


def _meeting(recording: Path) -> str:
    """The same for all files of one recording."""
    stem, copy = _stem(recording)
    if local := ZOOM_LOCAL.fullmatch(stem):
        return f"zoom_{local[1] or local[2] or 0}{copy}"
    return VIEW.sub("", stem) + copy


def _names(recording: Path) -> list[str]:
    """That its transcript may have, the most exact first. The empty one stands for names such as captions.sbv."""
    stem, copy = _stem(recording)
    title = TITLED.fullmatch(VIEW.sub("", stem))
    dated = re.sub(r"-meeting recording$", "", stem)
    names = [stem + copy, stem + copy + recording.suffix.lower(), _meeting(recording), dated + copy]
    return list(dict.fromkeys([*names, *([title[1] + copy] if title else []), ""]))


def _preference(path: Path) -> tuple[bool, int, int, str]:
    """Zoom's transcript is better than its live captions."""
    ending = path.suffix.lower()
    place = READ_SUFFIXES.index(ending) if ending in READ_SUFFIXES else len(READ_SUFFIXES)
    return bool(re.search(r"\.cc\b|closed_caption", path.stem.lower())), place, len(path.name), path.name


def _is_usable(path: Path) -> bool:
    if not os.path.isfile(path):
        return False
    return not (os.access(path, os.R_OK) and is_ours(path)) and subtitles.is_transcript(path)
