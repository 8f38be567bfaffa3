"""Cutting recordings into turns: by their subtitles, or else by what Whisper hears."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from fpkd.core.errors import FpkdError
from fpkd.core.features import Absent
from fpkd.core.log import Log
from fpkd.core.turns import Clip, Turn
from fpkd.pipeline.corpora.subtitles import Cue, read_subtitles
from fpkd.pipeline.inputs import Survey
from fpkd.pipeline.media.channels import APART
from fpkd.pipeline.speech.activity import TICKS_A_SECOND, Activity, activity, trimmed, windows
from fpkd.pipeline.speech.transcription import Transcriber, with_words
from fpkd.pipeline.workers.decoding import Job

ONE_TURN_SECONDS = 10  # a recording no longer than this is a clip of one turn
PICTURE_TURN_SECONDS = 4  # where there is a picture and no speech to cut it by

Channels = Literal["auto", "split", "mix"]


class Recording(NamedTuple):
    name: str  # its dialogue's
    path: Path
    subtitles: Path | None


@dataclass(frozen=True)
class Cutting:
    channels: Channels = "auto"
    one_turn: bool = False
    text: str = ""  # of that one turn


@dataclass
class Cut:
    turns: list[Turn] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)  # by name


def survey_jobs(recordings: Sequence[Recording]) -> list[Job]:
    return [Job(str(path), {name: Clip(str(path))}, None, is_survey=True) for name, path, _ in recordings]


def cut_recordings(
    recordings: Sequence[Recording],
    surveys: Mapping[str, Survey | Absent],
    cutting: Cutting,
    inputs: Collection[str],
    transcriber: Transcriber,
    log: Log,
) -> Cut:
    cut = Cut()
    for recording in recordings:
        try:
            turns = _turns(recording, surveys[recording.name], cutting, inputs, transcriber, log)
        except _UnusableError as error:
            cut.failed[recording.name] = str(error)
            continue
        if not turns:
            log.notice(f"No speech was found in {recording.name}.")
        cut.turns += [replace(turn, id=f"{recording.name}:{number}") for number, turn in enumerate(turns, 1)]
    return cut


def subtitles_alone(path: Path) -> list[Turn]:
    """Their times are kept as clips of no file."""
    return [
        Turn(f"{path.name}:{number}", path.name, cue.speaker, cue.text, Clip("", cue.start, cue.end))
        for number, cue in enumerate(read_subtitles(path), 1)
    ]


class _UnusableError(Exception):
    """What is wrong with one recording, as against a model or an option, which would fail them all."""


def _turns(
    recording: Recording,
    survey: Survey | Absent,
    cutting: Cutting,
    inputs: Collection[str],
    transcriber: Transcriber,
    log: Log,
) -> list[Turn]:
    if isinstance(survey, Absent):
        raise _UnusableError(f"{survey.cause}: {survey.detail}" if survey.detail else str(survey.cause))
    if survey.damage:
        log.notice(f"{recording.name} is damaged, as {survey.damage.detail}.")
    if cutting.channels == "split" and len(survey.levels) != 3:
        raise _UnusableError("--channels split needs sound with two channels")
    is_split = not cutting.one_turn and (
        cutting.channels == "split" or (cutting.channels == "auto" and survey.is_separate)
    )
    if is_split and cutting.channels == "auto":
        log.notice(f"{recording.name} has a speaker in each channel, so they are kept apart (--channels).")

    def turn(cue: Cue | None, channel: int | None = None) -> Turn:
        clip = Clip(str(recording.path), *(cue[:2] if cue else ()))
        speaker = (cue and cue.speaker) or (f"Channel {channel}" if channel else "")
        audio, video = replace(clip, channel=channel), clip if survey.has_picture else None
        return Turn("", recording.name, speaker, cue.text if cue else cutting.text, audio, video)

    if recording.subtitles:
        try:
            cues = read_subtitles(recording.subtitles)
        except FpkdError as error:
            raise _UnusableError(str(error)) from error
        return [turn(cue, _louder_channel(survey, cue) if is_split else None) for cue in cues]
    if cutting.one_turn or (survey.seconds <= ONE_TURN_SECONDS and not is_split):
        return [turn(None)]

    spoken = sorted(_spoken(recording.path, _activities(survey, is_split), transcriber, log), key=lambda s: s[0])
    if spoken or not (survey.has_picture and "video" in inputs):
        return [with_words(turn(cue, channel), cue.text, language) for cue, channel, language in spoken]
    log.notice(f"No speech was found in {recording.name}, so it is cut every {PICTURE_TURN_SECONDS} s or so.")
    times = np.linspace(0, survey.seconds, math.ceil(survey.seconds / PICTURE_TURN_SECONDS) + 1).round(3).tolist()
    return [replace(turn(Cue(start, end, "", "")), audio=None) for start, end in itertools.pairwise(times)]


def _louder_channel(survey: Survey, cue: Cue) -> int:
    ticks = slice(int(cue.start * TICKS_A_SECOND), math.ceil(cue.end * TICKS_A_SECOND))
    # Loudness, not power, so that a short shout from the other side does not take the turn.
    return 1 + int(np.sqrt(survey.levels[1:, ticks]).sum(1).argmax())


def _activities(survey: Survey, is_split: bool) -> dict[int | None, Activity]:
    if not is_split:
        return {None: activity(survey.levels[0])} if len(survey.levels) else {}
    # What leaks from one side of a call into the other's microphone is not the other's speech.
    _, left, right = survey.levels
    return {1: activity(left) & (left * APART > right), 2: activity(right) & (right * APART > left)}


def _spoken(
    path: Path, activities: Mapping[int | None, Activity], transcriber: Transcriber, log: Log
) -> Iterator[tuple[Cue, int | None, str]]:
    """With each cue's channel and language."""
    spans = {
        f"{channel} {first}": (channel, first, stop)
        for channel, active in activities.items()
        for first, stop in windows(active)
    }
    clips = {
        key: Clip(str(path), first / TICKS_A_SECOND, stop / TICKS_A_SECOND, channel=channel)
        for key, (channel, first, stop) in spans.items()
    }
    for key, said in transcriber.hear(clips, log):
        channel, first, _ = spans[key]
        for (start, end), text, language in said:
            if span := trimmed(activities[channel], first + start, first + end):
                yield Cue(span[0] / TICKS_A_SECOND, span[1] / TICKS_A_SECOND, "", text), channel, language
