"""Whisper's decoder, a token at a time. The library's own search goes on computing the windows that are finished, and
lets one that is caught in a loop hold up the rest."""

import math
from typing import Any, NamedTuple

import torch
from transformers.generation.logits_process import WhisperTimeStampLogitsProcessor

from fpkd.core.errors import FpkdError
from fpkd.pipeline.speech.activity import MARGIN_TICKS, TICKS_A_SECOND
from fpkd.pipeline.speech.network import DecoderCache, Encoded, Network

MAX_NO_SPEECH = 0.5  # Whisper's own probability that a window holds no speech
TOKENS_A_SECOND, SPARE_TOKENS = 14, 16  # more than anybody says
LOOP_TOKENS, LOOP_REPEATS = 10, 3  # so many tokens of text, so often in one window, are a loop


class DecodingResult(NamedTuple):
    language: str  # its code
    tokens: list[int]  # text, between tokens for times
    is_stuck: bool  # then the tokens end where the loop first comes round


class GreedySearch:
    def __init__(self, network: Network, config: Any, languages: dict[str, int]) -> None:
        """`config` is the model's for generation. `languages` are the tokens to choose from, by code."""
        self._network, self._config, self._languages = network, config, languages
        self.first_time: int = config.no_timestamps_token_id + 1  # the token for 0.00 s; the next are a tick apart
        self._rules = WhisperTimeStampLogitsProcessor(config, begin_index=0)

    def decode(self, windows: list[Encoded], ticks: list[int]) -> list[DecodingResult | None]:
        """From the encoder's output and each window's length. None for a window with no speech."""
        cache = self._network.start(windows)
        rows, found = list(range(len(windows))), dict[int, DecodingResult | None]()
        logits = self._step([self._config.decoder_start_token_id] * len(rows), cache)
        found |= {row: None for row in rows if logits[row].softmax(0)[self.first_time - 2] >= MAX_NO_SPEECH}
        # Each window gets its own language: under another one's name, Whisper would translate it.
        codes = [list(self._languages)[n] for n in logits[:, list(self._languages.values())].argmax(1)]
        self._step([self._languages[code] for code in codes], cache)
        tokens: list[list[int]] = [[] for _ in rows]
        while len(found) < len(windows):
            for place in reversed(range(len(rows))):
                if rows[place] in found:
                    cache.drop(place)
                    rows[place] = rows[-1]
                    rows.pop()
            given = [tokens[row][-1] if tokens[row] else self._config.task_to_id["transcribe"] for row in rows]
            logits = self._step(given, cache)
            logits[:, self._config.suppress_tokens] = -math.inf
            for place, row in enumerate(rows):
                logits[place, self.first_time + ticks[row] + TICKS_A_SECOND :] = -math.inf
            history = torch.tensor([tokens[row] for row in rows], dtype=torch.long)
            for row, token in zip(rows, self._rules(history, logits).argmax(1).tolist(), strict=True):
                tokens[row].append(token)
                if ending := self._ending(tokens[row], ticks[row]):
                    found[row] = DecodingResult(codes[row], *ending)
        return [found[row] for row in range(len(windows))]

    def _step(self, given: list[int], cache: DecoderCache) -> torch.Tensor:
        logits = self._network.step(given, cache).float().cpu()
        if not logits.sum().isfinite():  # NaN would pass for no speech
            raise FpkdError("Whisper's numbers overflowed. Try --device cpu, or another --transcriber.")
        return logits

    def _ending(self, tokens: list[int], ticks: int) -> tuple[list[int], bool] | None:
        """After the sound's end, Whisper could only make words up."""
        if tokens[-1] == self._config.eos_token_id or tokens[-1] >= self.first_time + ticks - MARGIN_TICKS:
            return tokens, False
        places = [place for place, token in enumerate(tokens) if token < self.first_time]
        text = [tokens[place] for place in places]
        repeats = [
            p for n, p in enumerate(places[LOOP_TOKENS - 1 :]) if text[n : n + LOOP_TOKENS] == text[-LOOP_TOKENS:]
        ]
        if len(repeats) >= LOOP_REPEATS:
            return tokens[: repeats[0] + 1], True
        return (tokens, True) if len(tokens) >= SPARE_TOKENS + TOKENS_A_SECOND * ticks / TICKS_A_SECOND else None
