"""Whisper as a transcriber: the words that it hears, in the language that they were spoken in."""

import itertools
import json
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import AutoFeatureExtractor, AutoTokenizer, WhisperForConditionalGeneration
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from fpkd.errors import require_choice
from fpkd.pipeline.checkpoints import Checkpoint
from fpkd.pipeline.encoders.batching import WithinMemory
from fpkd.pipeline.encoders.loading import Runtime, load_model, loading, quietly
from fpkd.pipeline.inputs import SAMPLE_RATE, Sound
from fpkd.pipeline.speech import (
    TICK_SAMPLES,
    TICKS_A_SECOND,
    Activity,
    Said,
    Span,
    activity,
    levels_of,
    trimmed,
    windows,
)

BATCH_WINDOWS = {"cpu": 4}  # elsewhere 32
MAX_NO_SPEECH = 0.5  # Whisper's own probability that a window holds no speech
MAX_COMPRESSION = 2.4  # text that shrinks more than this under zlib is Whisper caught in a loop
TOKENS_A_SECOND = 14  # more than anybody says, and so a bound on such loops
SPARE_TOKENS = 16


@dataclass
class _Heard:
    key: str
    sound: Sound
    active: Activity
    waiting: int  # windows
    said: list[Said] = field(default_factory=list)


class Transcriber:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime, language: str | None = None) -> None:
        self.runtime = runtime
        with loading(checkpoint):
            path = checkpoint.folder / "generation_config.json"
            if checkpoint.family != "whisper" or not json.loads(path.read_bytes()).get("is_multilingual"):
                raise ValueError("transcribing needs a multilingual Whisper model, such as openai/whisper-small")
            self.extractor = AutoFeatureExtractor.from_pretrained(checkpoint.folder)
            self.tokenizer = AutoTokenizer.from_pretrained(checkpoint.folder)
        self.model = load_model(checkpoint, runtime, WhisperForConditionalGeneration)
        self._languages = {token[2:-2]: number for token, number in self.model.generation_config.lang_to_id.items()}
        if language:
            code = TO_LANGUAGE_CODE.get(language.lower(), language.lower())
            require_choice("language", code, sorted(self._languages))
            self._languages = {code: self._languages[code]}
        self._first_time = self.model.generation_config.no_timestamps_token_id + 1  # the token for 0.00 s

    def transcribe(self, sounds: Iterable[tuple[str, Sound]]) -> Iterator[tuple[str, list[Said]]]:
        """In no set order. Whisper is given no silence, and words that it places in silence are dropped."""
        stream, queue = iter(sounds), deque[tuple[_Heard, Span]]()
        size = BATCH_WINDOWS.get(self.runtime.device.type, 32)
        forward = WithinMemory(self._windows, lambda _: 1)
        while True:
            while len(queue) < size and (item := next(stream, None)):
                active = activity(levels_of(item[1]))
                if spans := windows(active):
                    heard = _Heard(*item, active, len(spans))
                    queue += [(heard, span) for span in spans]
                else:
                    yield item[0], []
            if not queue:
                return
            batch = [queue.popleft() for _ in range(min(size, len(queue)))]
            parts = [heard.sound[first * TICK_SAMPLES : stop * TICK_SAMPLES] for heard, (first, stop) in batch]
            for (heard, (first, stop)), said in zip(batch, forward(parts), strict=True):
                for (start, end), text, language in said:
                    if span := trimmed(heard.active, first + start, min(stop, first + end)):
                        heard.said.append(Said(span, text, language))
                # Whisper may stop short of a window's end, and expects to be given the rest.
                reached = first + max((part.span[1] for part in said), default=0)
                if reached > first and heard.active[reached:stop].sum() > TICKS_A_SECOND // 2:
                    queue.append((heard, (reached, stop)))
                    continue
                heard.waiting -= 1
                if not heard.waiting:
                    yield heard.key, sorted(heard.said)

    @torch.inference_mode()
    def _windows(self, sounds: list[Sound]) -> list[list[Said]]:
        device = self.runtime.device
        spectra = self.extractor(sounds, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        states = self.model.model.encoder(spectra.to(device, self.runtime.dtype))
        opening = torch.full((len(sounds), 1), self.model.generation_config.decoder_start_token_id, device=device)
        logits = self.model(encoder_outputs=states, decoder_input_ids=opening, use_cache=False).logits[:, 0].float()
        is_speech = logits.softmax(1)[:, self._first_time - 2] < MAX_NO_SPEECH
        found: list[list[Said]] = [[] for _ in sounds]
        if not (rows := is_speech.nonzero().flatten().tolist()):
            return found

        # Each window gets its own language: under another one's name, Whisper would translate it.
        codes = [list(self._languages)[n] for n in logits[rows][:, list(self._languages.values())].argmax(1)]
        states.last_hidden_state = states.last_hidden_state[rows]
        longest = max(len(sounds[row]) for row in rows) / SAMPLE_RATE
        with quietly():
            sequences = self.model.generate(
                encoder_outputs=states,
                task="transcribe",
                language=codes,
                return_timestamps=True,
                force_unique_generate_call=True,
                max_new_tokens=SPARE_TOKENS + int(TOKENS_A_SECOND * longest),
                num_beams=1,
            )
        for row, code, tokens in zip(rows, codes, sequences.tolist(), strict=True):
            found[row] = list(self._segments(tokens, len(sounds[row]) // TICK_SAMPLES, LANGUAGES[code].title()))
        return found

    def _segments(self, tokens: list[int], ticks: int, language: str) -> Iterator[Said]:
        """Words stand between two time tokens, which count ticks."""
        runs: list[Any] = [list(run) for _, run in itertools.groupby(tokens, lambda token: token >= self._first_time)]
        for before, words, after in zip(runs, runs[1:], [*runs[2:], [self._first_time + ticks]], strict=False):
            if before[0] >= self._first_time:
                text = self.tokenizer.decode(
                    words, skip_special_tokens=True, clean_up_tokenization_spaces=False
                ).strip()
                raw = text.encode()
                if any(c.isalnum() for c in text) and len(raw) <= MAX_COMPRESSION * len(zlib.compress(raw)):
                    yield Said((before[-1] - self._first_time, after[0] - self._first_time), text, language)
