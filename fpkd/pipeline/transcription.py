"""Words for clips that have none."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fpkd.cache.features import Absent
from fpkd.cache.memo import FileMemo
from fpkd.cache.turn import Clip, Turn
from fpkd.pipeline.checkpoints import Checkpoint, find_checkpoint
from fpkd.pipeline.decoding import DecoderPool, jobs_for, tell_blended
from fpkd.pipeline.inputs import Sound
from fpkd.pipeline.presets import ENGLISH_ONLY, MULTILINGUAL, AudioSettings
from fpkd.pipeline.speech import Said
from fpkd.reporter import Reporter, advancing, counted

if TYPE_CHECKING:
    from fpkd.pipeline.encoders.transcriber import Transcriber

DEFAULT_TRANSCRIBER = "openai/whisper-small"
LANGUAGE_COLUMN = "transcribed_from"


class Listener:
    """Whisper and its decoder. Nothing is downloaded or loaded until there is something to transcribe."""

    def __init__(self, model: str | Path, language: str | None, device: str, memo: FileMemo) -> None:
        folder = Path(model).expanduser()
        self.name = str(folder.resolve()) if folder.is_dir() else str(model)
        self.language, self._device, self._memo = language, device, memo
        self.decoders = DecoderPool(1)

    @functools.cached_property
    def checkpoint(self) -> Checkpoint:
        return find_checkpoint("audio", AudioSettings(model=self.name), self._memo)

    @functools.cached_property
    def transcriber(self) -> "Transcriber":
        from fpkd.devices import choose_device, fastest_precision
        from fpkd.pipeline.encoders.loading import Runtime
        from fpkd.pipeline.encoders.transcriber import Transcriber

        device = choose_device(self._device)
        return Transcriber(self.checkpoint, Runtime(device, fastest_precision(device)), self.language)

    def hear(self, clips: Mapping[str, Clip], reporter: Reporter) -> Generator[tuple[str, list[Said]], None, None]:
        """A clip that is silent or corrupt has no words. One that can't be read just now is left out."""
        if not clips:
            return
        wordless = []

        def sounds(decoded: Iterable[tuple[str, Sound | Absent]]) -> Iterator[tuple[str, Sound]]:
            for key, sound in decoded:
                if not isinstance(sound, Absent):
                    yield key, sound
                elif sound.cause.is_lasting:
                    wordless.append(key)

        with (
            self.decoders.decode(jobs_for(clips)) as decoded,
            reporter.progress("words", len(clips), "clip", wait=5) as bar,
        ):
            yield from self.transcriber.transcribe(sounds(advancing(bar, decoded)))
        tell_blended(self.decoders.take_blended(), reporter)
        yield from ((key, []) for key in wordless)


def joined(said: Sequence[Said]) -> tuple[str, str]:
    """The words, and the language of the first."""
    return " ".join(part.text for part in said), said[0].language if said else ""


def with_words(turn: Turn, words: str, language: str) -> Turn:
    return dataclasses.replace(turn, text=words, extra=turn.extra | {LANGUAGE_COLUMN: language}) if words else turn


def tell_languages(heard: Iterable[str | None], whisper: str, text_encoder: str | None, reporter: Reporter) -> None:
    if not (languages := Counter(filter(None, heard))):
        return
    counts = ", ".join(f"{language} {count:,}" for language, count in languages.most_common())
    reporter.notice(f"Whisper ({whisper}) transcribed {counted(languages.total(), 'turn')}, and may err: {counts}.")
    others = " or ".join(language for language in languages if language != "English")
    if others and text_encoder and text_encoder not in MULTILINGUAL:
        reads = "reads English, not" if text_encoder in ENGLISH_ONLY else "may not read"
        reporter.notice(
            f"The text encoder {text_encoder} {reads} {others}, and nothing is translated. "
            "Leave text out with --modalities, or train with --encoders multilingual."
        )
