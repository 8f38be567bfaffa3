"""`extract --transcribe`: filling a corpus's empty text with Whisper's words."""

import contextlib
import time
from dataclasses import replace

from fpkd.cache.features import digest
from fpkd.cache.memo import FileMemo
from fpkd.cache.store import SHARD_SECONDS
from fpkd.cache.transcripts import Heard, Transcripts
from fpkd.cache.turn import Clip
from fpkd.pipeline.corpora.corpus import Corpus
from fpkd.pipeline.fingerprints import CODE_VERSIONS
from fpkd.pipeline.plan import gather_inputs
from fpkd.pipeline.presets import AudioSettings
from fpkd.pipeline.transcription import Listener, joined, with_words
from fpkd.reporter import Reporter, counted

TRANSCRIPTION_VERSION = 1  # raise it with any change of code that changes the words


def transcribed(
    corpus: Corpus, listener: Listener, kept: Transcripts, memo: FileMemo, reporter: Reporter, *, check: bool
) -> Corpus:
    """A check downloads Whisper, and fills in only what it has heard before."""
    wordless = [turn for turn in corpus.turns if turn.audio and not turn.text]
    inputs = gather_inputs("audio", wordless, AudioSettings(model=listener.name), memo, reporter)
    method = [listener.checkpoint.revision, listener.language, TRANSCRIPTION_VERSION, CODE_VERSIONS["audio"]]
    clips = {digest([key, method]): clip for key, clip in inputs.by_key.items() if isinstance(clip, Clip)}
    todo = {key: clip for key, clip in clips.items() if key not in kept.heard}
    if check:
        reporter.notice(f"{listener.name} is on this machine, and has {counted(len(todo), 'clip')} to transcribe.")
    else:
        _hear(todo, listener, kept, reporter)
    keys = {
        turn.id: digest([key, method])
        for turn, key in zip(wordless, inputs.entries, strict=True)
        if isinstance(key, str)
    }
    return replace(corpus, turns=[with_words(t, *kept.heard.get(keys.get(t.id, ""), ("", ""))) for t in corpus.turns])


def _hear(clips: dict[str, Clip], listener: Listener, kept: Transcripts, reporter: Reporter) -> None:
    held: dict[str, Heard] = {}
    began = time.monotonic()
    try:
        with contextlib.closing(listener.decoders), contextlib.closing(listener.hear(clips, reporter)) as results:
            for key, said in results:
                held[key] = joined(said)
                if time.monotonic() - began >= SHARD_SECONDS:
                    kept.add(held)
                    held, began = {}, time.monotonic()
    finally:
        kept.add(held)
