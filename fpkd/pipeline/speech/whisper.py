"""Whisper as a transcriber: the words that it hears, in the language that they were spoken in."""

import itertools
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import torch
from transformers import AutoFeatureExtractor, AutoTokenizer, WhisperForConditionalGeneration
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from fpkd.core.devices import Runtime, needing_memory
from fpkd.core.errors import require_choice
from fpkd.pipeline.encoders.batching import WithinMemory
from fpkd.pipeline.encoders.checkpoints import Checkpoint
from fpkd.pipeline.encoders.loading import load_model, loading
from fpkd.pipeline.inputs import SAMPLE_RATE, Sound
from fpkd.pipeline.speech.activity import (
    TICK_SAMPLES,
    TICKS_A_SECOND,
    Activity,
    Segment,
    Span,
    activity,
    level_changes,
    levelled,
    levels_of,
    trimmed,
    windows,
)
from fpkd.pipeline.speech.network import Network
from fpkd.pipeline.speech.search import DecodingResult, GreedySearch

BATCH_WINDOWS = {"cpu": 16}  # elsewhere 32
MIN_LEFT_TICKS = TICKS_A_SECOND // 2  # of activity, for the rest of a window to be heard again
MIN_HALVED_TICKS = 4 * TICKS_A_SECOND


@dataclass
class _Recording:
    key: str
    sound: Sound
    active: Activity
    waiting: int  # windows
    said: list[Segment] = field(default_factory=list)


class Whisper:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime, language: str | None = None) -> None:
        self.runtime = runtime
        with loading(checkpoint):
            path = checkpoint.folder / "generation_config.json"
            if checkpoint.family != "whisper" or not json.loads(path.read_bytes()).get("is_multilingual"):
                raise ValueError("transcribing needs a multilingual Whisper model, such as openai/whisper-small")
            self.extractor = AutoFeatureExtractor.from_pretrained(checkpoint.folder)
            self.tokenizer = AutoTokenizer.from_pretrained(checkpoint.folder)
        model = load_model(checkpoint, runtime, WhisperForConditionalGeneration)
        self.config = model.generation_config
        languages = {token[2:-2]: number for token, number in self.config.lang_to_id.items()}
        if language:
            code = TO_LANGUAGE_CODE.get(language.lower(), language.lower())
            require_choice("language", code, sorted(languages))
            languages = {code: languages[code]}
        with needing_memory(checkpoint.name):
            self._network = Network(model)
        self._search = GreedySearch(self._network, self.config, languages)

    def transcribe(self, sounds: Iterable[tuple[str, Sound]]) -> Iterator[tuple[str, list[Segment]]]:
        """In no set order. Whisper is given no silence, and words that it places in silence are dropped."""
        stream, queue = iter(sounds), deque[tuple[_Recording, Span]]()
        size = BATCH_WINDOWS.get(self.runtime.device.type, 32)
        forward = WithinMemory(self._windows, lambda _: 1)
        while True:
            while len(queue) < size and (item := next(stream, None)):
                active = activity(levels := levels_of(item[1]))
                sections = itertools.pairwise([0, *level_changes(levels), len(active)])
                if spans := [(at + a, at + b) for at, stop in sections for a, b in windows(active[at:stop])]:
                    heard = _Recording(item[0], levelled(item[1]), active, len(spans))
                    queue += [(heard, span) for span in spans]
                else:
                    yield item[0], []
            if not queue:
                return
            batch = [queue.popleft() for _ in range(min(size, len(queue)))]
            parts = [heard.sound[first * TICK_SAMPLES : stop * TICK_SAMPLES] for heard, (first, stop) in batch]
            for (heard, span), decoded in zip(batch, forward(parts), strict=True):
                again = self._take(heard, span, decoded) if decoded else []
                queue += [(heard, rest) for rest in again]
                heard.waiting += len(again) - 1
                if not heard.waiting:
                    yield heard.key, sorted(heard.said)

    @torch.inference_mode()
    def _windows(self, sounds: list[Sound]) -> list[DecodingResult | None]:
        spectra = self.extractor(sounds, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        ticks = [len(sound) // TICK_SAMPLES for sound in sounds]  # a tick is one of the encoder's frames
        return self._search.decode(list(map(self._network.encode, spectra, ticks)), ticks)

    def _take(self, heard: _Recording, window: Span, decoded: DecodingResult) -> list[Span]:
        """Keeps the words, and returns what must be heard again: Whisper may stop short of a window's end."""
        first, stop = window
        reached, segments = first, list(self._segments(decoded.tokens, stop - first))
        # In a short window, "No, no, no, no, no" is likely what was said.
        tries_again = decoded.is_stuck and stop - first >= MIN_HALVED_TICKS
        for (start, end), text in segments[:-1] if tries_again else segments:
            reached = min(stop, first + end)
            if any(map(str.isalnum, text)) and (span := trimmed(heard.active, first + start, reached)):
                add_segment(heard.said, Segment(span, text, LANGUAGES[decoded.language].title()), first)
        if reached > first:
            return [(reached, stop)] if heard.active[reached:stop].sum() > MIN_LEFT_TICKS else []
        if tries_again:
            parts = windows(heard.active[first:stop], (stop - first) * 2 // 3)
            return [(first + start, first + end) for start, end in parts if end - start < stop - first]
        return []

    def _segments(self, tokens: list[int], ticks: int) -> Iterator[tuple[Span, str]]:
        zero = self._search.first_time
        runs = [list(run) for _, run in itertools.groupby(tokens, lambda token: token >= zero)]
        for before, words, after in zip(runs[::2], runs[1::2], [*runs[2::2], [zero + ticks]], strict=False):
            if text := self.tokenizer.decode(words, skip_special_tokens=True, clean_up_tokenization_spaces=False):
                yield (before[-1] - zero, after[0] - zero), text.strip()


def add_segment(said: list[Segment], new: Segment, window_start: int) -> None:
    """Where Whisper ended a sentence too early, the window that follows holds its last words again."""

    def words(segment: Segment) -> list[str]:
        return re.findall(r"\w+", segment.text.casefold())

    for place in (place for place, earlier in enumerate(said) if earlier.span[1] == window_start == new.span[0]):
        if words(said[place])[1:][-len(words(new)) :] == words(new):
            said[place] = said[place]._replace(span=(said[place].span[0], new.span[1]))
            return
    said.append(new)
