"""Filling turns' empty text with Whisper's words."""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fpkd.cache.memo import FileMemo, Transcript, Transcripts
from fpkd.cache.store import SHARD_SECONDS
from fpkd.core.features import Absent, Cause
from fpkd.core.files import digest
from fpkd.core.log import Log, advancing, counted
from fpkd.core.turns import LANGUAGE_COLUMN, Clip, Turn
from fpkd.pipeline.encoders.checkpoints import CODE_VERSIONS, Checkpoint, find_checkpoint
from fpkd.pipeline.inputs import Sound
from fpkd.pipeline.plan import gather_inputs
from fpkd.pipeline.presets import ENGLISH_ONLY, MULTILINGUAL, AudioSettings
from fpkd.pipeline.speech.activity import Segment
from fpkd.pipeline.workers.decoding import DecoderPool, jobs_for, warn_of_mixed_speakers

if TYPE_CHECKING:
    from fpkd.pipeline.speech.whisper import Whisper

DEFAULT_TRANSCRIBER = "openai/whisper-small"

TRANSCRIPTION_VERSION = 3  # raise it with any change of code that changes the words


class Transcriber:
    """Whisper and its decoder. Nothing is downloaded or loaded until there is something to transcribe."""

    def __init__(self, model: str | Path, language: str | None, device: str, memo: FileMemo) -> None:
        folder = Path(model).expanduser()
        self.name = str(folder.resolve()) if folder.is_dir() else str(model)
        self.language, self._device, self._memo = language, device, memo
        self.decoders = DecoderPool(1)

    @functools.cached_property
    def checkpoint(self) -> Checkpoint:
        return find_checkpoint(AudioSettings(model=self.name), self._memo, is_transcriber=True)

    @functools.cached_property
    def whisper(self) -> "Whisper":
        from fpkd.core.devices import Runtime, choose_device, fastest_precision
        from fpkd.pipeline.speech.whisper import Whisper

        device = choose_device(self._device)
        whisper = Whisper(self.checkpoint, Runtime(device, fastest_precision(device)), self.language)
        # Words come before the end-of-text token. One that the tokenizer lacks would be dropped, and pass for silence.
        if (known := len(whisper.tokenizer)) < (needed := whisper.config.eos_token_id):
            raise self.checkpoint.error(f"its tokenizer has only {known:,} of {needed:,} tokens")
        return whisper

    def fill(
        self, turns: Sequence[Turn], kept: Transcripts, memo: FileMemo, log: Log, *, check: bool = False
    ) -> list[Turn]:
        """Gives words to the turns that have sound and none. A check downloads Whisper, and uses only those `kept`."""
        wordless = [turn for turn in turns if turn.has("audio") and not turn.text]
        if not (wordless or check):
            return list(turns)
        inputs = gather_inputs(wordless, AudioSettings(model=self.name), memo, log)
        method = [self.checkpoint.revision, self.language, TRANSCRIPTION_VERSION, CODE_VERSIONS["audio"]]
        keys = {key: digest([key, method]) for key in inputs.by_key}
        todo = {
            keys[k]: clip for k, clip in inputs.by_key.items() if isinstance(clip, Clip) and keys[k] not in kept.heard
        }
        if check:
            log.notice(f"{self.name} is on this machine, and has {counted(len(todo), 'clip')} to transcribe.")
        else:
            self._keep(todo, kept, log)
        heard = {
            turn.id: kept.heard[keys[key]]
            for turn, key in zip(wordless, inputs.entries, strict=True)
            if isinstance(key, str) and keys[key] in kept.heard
        }
        return [with_words(turn, *heard.get(turn.id, ("", ""))) for turn in turns]

    def _keep(self, clips: Mapping[str, Clip], kept: Transcripts, log: Log) -> None:
        held: dict[str, Transcript] = {}
        began = time.monotonic()
        try:
            with contextlib.closing(self.hear(clips, log)) as results:
                for key, segments in results:
                    held[key] = " ".join(part.text for part in segments), segments[0].language if segments else ""
                    if time.monotonic() - began >= SHARD_SECONDS:
                        kept.add(held)
                        held, began = {}, time.monotonic()
        finally:
            kept.add(held)

    def hear(self, clips: Mapping[str, Clip], log: Log) -> Generator[tuple[str, list[Segment]], None, None]:
        """A silent clip has no words. One that can't be heard is named and left out, so it is not kept as silence."""
        if not clips:
            return
        wordless, failed = [], []

        def sounds(decoded: Iterable[tuple[str, Sound | Absent]]) -> Iterator[tuple[str, Sound]]:
            for key, sound in decoded:
                if not isinstance(sound, Absent):
                    yield key, sound
                elif sound.cause.is_file_fault or sound.cause == Cause.TOO_LARGE:
                    failed.append(f"{clips[key].path} ({sound.cause})")
                else:
                    wordless.append(key)

        with (
            self.decoders.decode(jobs_for(clips)) as decoded,
            log.progress("words", len(clips), "clip", wait=5) as bar,
        ):
            stream = sounds(advancing(bar, decoded))
            if first := next(stream, None):  # trying a corrupt clip again loads no model
                from fpkd.core.devices import describe_device

                log.notice(describe_device(self._device))
                yield from self.whisper.transcribe(itertools.chain([first], stream))
        if failed:
            log.notice(f"Not transcribed: {counted(len(failed), 'clip')}, such as {min(failed)}.")
        warn_of_mixed_speakers(self.decoders.take_mixed(), log)
        yield from ((key, []) for key in wordless)


def with_words(turn: Turn, words: str, language: str) -> Turn:
    return dataclasses.replace(turn, text=words, extra=turn.extra | {LANGUAGE_COLUMN: language}) if words else turn


def describe_languages(heard: Iterable[str | None], whisper: str, text_encoders: Iterable[str], log: Log) -> None:
    if not (languages := Counter(filter(None, heard))):
        return
    counts = ", ".join(f"{language} {count:,}" for language, count in languages.most_common())
    log.notice(f"Whisper ({whisper}) transcribed {counted(languages.total(), 'turn')}, and may err: {counts}.")
    others = " or ".join(language for language in languages if language != "English")
    for model in text_encoders:
        if others and model not in MULTILINGUAL:
            reads = "reads English, not" if model in ENGLISH_ONLY else "may not read"
            log.notice(
                f"The text encoder {model} {reads} {others}, and nothing is translated. "
                "Leave text out with --modalities, or train with --encoders multilingual."
            )
