"""Whisper's decoder, a token at a time. The library's own search goes on computing the windows that are finished, and
lets one that is caught in a loop hold up the rest."""

import math
from typing import Any, NamedTuple

import torch
from torch import nn
from transformers.generation.logits_process import WhisperTimeStampLogitsProcessor

from fpkd.core.errors import FpkdError
from fpkd.pipeline.speech.activity import MARGIN_TICKS, TICKS_A_SECOND

MAX_NO_SPEECH = 0.5  # Whisper's own probability that a window holds no speech
TOKENS_A_SECOND, SPARE_TOKENS = 14, 16  # more than anybody says
LOOP_TOKENS, LOOP_REPEATS = 10, 3  # so many tokens of text, so often in one window, are a loop


class DecodingResult(NamedTuple):
    language: str  # its code
    tokens: list[int]  # text, between tokens for times
    is_stuck: bool  # then the tokens end where the loop first comes round


class ThinLinear(nn.Module):
    """For a few rows at a time on a CPU, where oneDNN is up to twice as fast as torch's default."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self._layer = layer

    def forward(self, values: torch.Tensor) -> Any:
        return self._layer(values.contiguous().to_mkldnn()).to_dense()


class GreedySearch:
    def __init__(self, model: Any, languages: dict[str, int]) -> None:
        """`languages` are the tokens to choose from, by code."""
        self._model, self._languages, self._config = model, languages, model.generation_config
        self.first_time: int = (
            self._config.no_timestamps_token_id + 1
        )  # the token for 0.00 s; the next are a tick apart
        self._rules = WhisperTimeStampLogitsProcessor(self._config, begin_index=0)
        if model.device.type == "cpu" and model.dtype == torch.float32 and torch.backends.mkldnn.is_available():
            for parent in [model, *model.model.decoder.modules()]:
                for name, layer in list(parent.named_children()):
                    if isinstance(layer, nn.Linear):
                        setattr(parent, name, ThinLinear(layer))

    def decode(self, states: torch.Tensor, ticks: list[int]) -> list[DecodingResult | None]:
        """From the encoder's output and each window's length. None for a window with no speech."""
        rows, found = list(range(len(states))), dict[int, DecodingResult]()
        logits, cache = self._step([[self._config.decoder_start_token_id]] * len(rows), states, None)
        going = (logits.softmax(1)[:, self.first_time - 2] < MAX_NO_SPEECH).tolist()
        # Each window gets its own language: under another one's name, Whisper would translate it.
        codes = [list(self._languages)[n] for n in logits[:, list(self._languages.values())].argmax(1)]
        given = [[self._languages[code], self._config.task_to_id["transcribe"]] for code in codes]
        tokens: list[list[int]] = [[] for _ in rows]
        while any(going):
            if not all(going):
                kept = [place for place, goes in enumerate(going) if goes]
                cache.batch_select_indices(torch.tensor(kept, device=states.device))
                rows, given, states = [rows[p] for p in kept], [given[p] for p in kept], states[kept]
            logits, cache = self._step(given, states, cache)
            logits[:, self._config.suppress_tokens] = -math.inf
            for place, row in enumerate(rows):
                logits[place, self.first_time + ticks[row] + TICKS_A_SECOND :] = -math.inf
            history = torch.tensor([tokens[row] for row in rows], dtype=torch.long)
            given = self._rules(history, logits).argmax(1, keepdim=True).tolist()
            for row, (token,) in zip(rows, given, strict=True):
                tokens[row].append(token)
                if ending := self._ending(tokens[row], ticks[row]):
                    found[row] = DecodingResult(codes[row], *ending)
            going = [row not in found for row in rows]
        return [found.get(row) for row in range(len(ticks))]

    def _step(self, given: list[list[int]], states: torch.Tensor, cache: Any) -> tuple[torch.Tensor, Any]:
        ids = torch.tensor(given, device=states.device)
        output = self._model(encoder_outputs=(states,), decoder_input_ids=ids, cache=cache, use_cache=True)
        if not (logits := output.logits[:, -1].float().cpu()).isfinite().all():  # NaN would pass for no speech
            raise FpkdError("Whisper's numbers overflowed. Try --device cpu, or another --transcriber.")
        return logits, output.cache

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
