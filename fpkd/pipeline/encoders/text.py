"""A masked language model's view of a turn in its context (eq. 3 and 4)."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch.nn.functional import layer_norm
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer

from fpkd.core.devices import Runtime
from fpkd.core.features import Feature
from fpkd.pipeline.encoders.batching import WithinMemory, batches_by_length
from fpkd.pipeline.encoders.checkpoints import Checkpoint
from fpkd.pipeline.encoders.loading import chosen_layers, load_model, loading, to_float16
from fpkd.pipeline.encoders.prompts import Prompt
from fpkd.pipeline.presets import TextSettings

DEFAULT_DEPTHS = (16, 20, 23, 24)  # of 24 layers, and in proportion for other models
MAX_TOKENS = 512


class Tokens(NamedTuple):
    key: str
    ids: list[int]
    own: list[int]  # the places of the turn's own tokens
    mask: int  # the place of the mask


class TextEncoder:
    def __init__(self, checkpoint: Checkpoint, settings: TextSettings, runtime: Runtime) -> None:
        self.settings, self.runtime = settings, runtime
        self.model = load_model(checkpoint, runtime)
        with loading(checkpoint):
            self.tokenizer = AutoTokenizer.from_pretrained(checkpoint.folder)
            if self.tokenizer.mask_token is None:
                raise ValueError("it is not a masked language model: its tokenizer has no mask token")
        config = self.model.config
        depth = config.num_hidden_layers
        self.layers = chosen_layers(settings.layers or [depth * d // 24 for d in DEFAULT_DEPTHS], depth, checkpoint)
        # RoBERTa's positions start at 2.
        self.max_tokens = min(MAX_TOKENS, getattr(config, "max_position_embeddings", MAX_TOKENS + 2) - 2)
        frame = self.tokenizer(self.tokenizer.mask_token).input_ids
        mask = frame.index(self.tokenizer.mask_token_id)
        self._opening, self._closing = frame[:mask], frame[mask + 1 :]

    def encode(self, prompts: Iterable[tuple[str, Prompt]]) -> Iterator[tuple[str, Feature]]:
        """Features of `[layers, width]`, twice as wide with the pooling "both"."""
        tokens = (self.tokenize(key, prompt) for key, prompt in prompts)
        forward = WithinMemory(lambda batch: to_float16(self._forward(batch)), _length)
        for batch in batches_by_length(tokens, _length, budget=self.runtime.batch_tokens, lookahead=2048):
            yield from zip((t.key for t in batch), map(Feature, forward(batch)), strict=True)

    def tokenize(self, key: str, prompt: Prompt) -> Tokens:
        # The mask is put in by its id, so a transcript that spells out a special token stays plain text.
        plain = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        text = prompt.lead + prompt.context + prompt.turn + prompt.cue
        encoded = self.tokenizer(text, return_offsets_mapping=True, **plain)
        tokens = list(zip(encoded.input_ids, encoded.offset_mapping, strict=True))
        tail = [self.tokenizer.mask_token_id, *self.tokenizer(prompt.ending, **plain).input_ids, *self._closing]

        lead = sum(start < len(prompt.lead) for _, (start, _) in tokens)
        excess = max(0, len(self._opening) + len(tokens) + len(tail) - self.max_tokens)
        del tokens[lead : lead + excess]

        ids = [*self._opening, *(token for token, _ in tokens)]
        begin = len(prompt.lead + prompt.context)
        own = [
            place
            for place, (_, (start, end)) in enumerate(tokens, len(self._opening))
            if end > begin and start < begin + len(prompt.turn)
        ]
        return Tokens(key, ids + tail, own or [len(ids)], len(ids))

    @torch.inference_mode()
    def _forward(self, batch: list[Tokens]) -> torch.Tensor:
        device = self.runtime.device
        padding = self.tokenizer.pad_token_id or 0
        ids = pad_sequence([torch.tensor(t.ids) for t in batch], batch_first=True, padding_value=padding)
        real = torch.arange(ids.shape[1]) < torch.tensor([len(t.ids) for t in batch])[:, None]
        weights = torch.zeros(len(batch), 2, ids.shape[1])  # [turns, (mask, mean), tokens]
        for row, t in zip(weights, batch, strict=True):
            row[0, t.mask] = 1
            row[1, t.own] = 1 / len(t.own)
        weights = weights[:, : 2 if self.settings.pooling == "both" else 1].to(device)

        output = self.model(input_ids=ids.to(device), attention_mask=real.long().to(device), output_hidden_states=True)
        pooled = torch.stack([weights @ output.hidden_states[layer].float() for layer in self.layers], dim=1)
        return layer_norm(pooled, pooled.shape[-1:]).flatten(2)


def _length(tokens: Tokens) -> int:
    return len(tokens.ids)
