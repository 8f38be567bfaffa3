"""What the families of text models share: a prompt's tokens, and pooling their states."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.functional import embedding_bag, layer_norm
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoTokenizer

from fpkd.core.devices import Runtime
from fpkd.core.errors import FpkdError
from fpkd.core.features import Feature
from fpkd.pipeline.encoders.batching import WithinMemory, batches_by_length
from fpkd.pipeline.encoders.checkpoints import Checkpoint
from fpkd.pipeline.encoders.loading import chosen_layers, load_model, loading, to_float16
from fpkd.pipeline.encoders.prompts import Prompt
from fpkd.pipeline.presets import TextSettings

DEFAULT_DEPTHS = (16, 20, 23, 24)  # of 24 layers, and in proportion for other models
MAX_TOKENS = 512
LOOKAHEAD = 2048  # prompts
MARKUP = re.compile(r"<.+>|\[.+\]")


class Tokens(NamedTuple):
    key: str
    ids: list[int]
    own: list[int]  # the places of the turn's own tokens
    mask: int  # the place of the mask, or else the last
    answer: Sequence[int] = ()  # what a decoder reads


class Token(NamedTuple):
    id: int
    start: int  # in characters
    end: int


class PromptEncoder:
    """A family gives `tokenize`, and changes whatever else differs from one pass over each prompt."""

    def __init__(
        self, checkpoint: Checkpoint, settings: TextSettings, runtime: Runtime, model_class: Any = AutoModel
    ) -> None:
        self.name, self.settings, self.runtime = checkpoint.name, checkpoint.suited(settings), runtime
        with loading(checkpoint):
            self.tokenizer = AutoTokenizer.from_pretrained(checkpoint.folder)
            if not self.tokenizer.is_fast:
                raise ValueError("its tokenizer can't say where in the text each token lies")
        self.model = load_model(checkpoint, runtime, model_class)
        if self.model.main_input_name != "input_ids":
            raise checkpoint.error(f"it is a {checkpoint.family} model, which reads no text", "Name a text model")
        config = self.model.config
        self.config = getattr(config, "encoder", config) if config.is_encoder_decoder else config.get_text_config()
        depth = self.depth = self.config.num_hidden_layers
        layers = self.settings.layers or [depth * d // 24 for d in DEFAULT_DEPTHS]
        self.layers = chosen_layers(layers, depth, checkpoint)
        # RoBERTa's positions start at 2.
        self.max_tokens = min(MAX_TOKENS, getattr(self.config, "max_position_embeddings", MAX_TOKENS + 2) - 2)

        frame = self.tokenizer("a", return_special_tokens_mask=True)
        text = [place for place, is_special in enumerate(frame.special_tokens_mask) if not is_special]
        self.opening, self.closing = frame.input_ids[: text[0]], frame.input_ids[text[-1] + 1 :]
        # A chat model has markup, such as <think>, that its tokenizer does not call special.
        added = self.tokenizer.added_tokens_decoder.items()
        is_causal = self.settings.family == "causal"
        self._reserved = {id for id, token in added if token.special or (is_causal and MARKUP.fullmatch(token.content))}
        self._reserved.discard(self.tokenizer.unk_token_id)

    def encode(self, prompts: Iterable[tuple[str, Prompt]]) -> Iterator[tuple[str, Feature]]:
        """Features of `[layers, width]`, with the width once for each pooling."""
        tokens = (self.tokenize(key, prompt) for key, prompt in prompts)
        forward = WithinMemory(lambda batch: to_float16(self._forward(batch)), _length)
        for batch in batches_by_length(tokens, _length, budget=self.runtime.batch_tokens, lookahead=LOOKAHEAD):
            yield from zip((t.key for t in batch), map(Feature, forward(batch)), strict=True)

    def tokenize(self, key: str, prompt: Prompt) -> Tokens:
        raise NotImplementedError

    def plain(self, text: str, offset: int = 0) -> list[Token]:
        """Text that spells out a special token stays text."""
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        encoded = self.tokenizer(text, return_offsets_mapping=True, **options)
        tokens = [Token(id, *span) for id, span in zip(encoded.input_ids, encoded.offset_mapping, strict=True)]
        # A vocabulary such as T5's has them as ordinary pieces too, so the text is cut inside each.
        if cuts := [(t.start + t.end) // 2 for t in tokens if t.id in self._reserved and t.end - t.start > 1]:
            parts = itertools.pairwise([0, *cuts, len(text)])
            return [token for start, end in parts for token in self.plain(text[start:end], offset + start)]
        return [Token(id, start + offset, end + offset) for id, start, end in tokens] if offset else tokens

    def plain_ids(self, text: str) -> list[int]:
        return [token.id for token in self.plain(text)]

    def fitted(self, key: str, prompt: Prompt, tail: list[int], step: int = 1) -> Tokens:
        """A prompt that is too long loses its oldest context, `step` tokens at a time, and then the end of its turn."""
        lead, context, turn, cue = self.parts(prompt)
        excess = len(self.opening + lead + context + turn + cue + tail) - self.max_tokens
        if excess > len(context):
            self.require_room(len(turn) + len(context) - excess)
            context, turn = [], turn[: len(context) - excess]
        elif excess > 0:
            room = len(context) - excess
            step = max(1, min(step, room))  # a long turn keeps what little context there is room for
            context = context[math.ceil(excess / step) * step :]
        before = self.opening + lead + context
        ids = before + turn + cue + tail or [self.tokenizer.pad_token_id or 0]
        return Tokens(key, ids, list(range(len(before), len(before + turn))) or [len(ids) - 1], len(ids) - 1)

    def parts(self, prompt: Prompt) -> tuple[list[int], list[int], list[int], list[int]]:
        """The tokens of the lead, the context, the turn and the cue, which are tokenized as one text."""
        lead, begin, end = itertools.accumulate(map(len, prompt[:3]))
        parts: tuple[list[int], list[int], list[int], list[int]] = [], [], [], []
        part = 0
        for token in self.plain("".join(prompt[:4])):
            part = max(part, 3 if token.start >= end else 2 if token.end > begin else int(token.start >= lead))
            parts[part].append(token.id)
        return parts

    def require_room(self, tokens: int) -> None:
        if tokens < 1:
            raise FpkdError(
                f"The prompt leaves no room for the turn in the {self.max_tokens} tokens that {self.name} reads. "
                "Shorten its template."
            )

    def padded(self, rows: Sequence[Sequence[int]]) -> tuple[torch.Tensor, torch.Tensor]:
        """The ids and their attention mask, on the device."""
        padding = self.tokenizer.pad_token_id or 0
        ids = pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=padding)
        real = torch.arange(ids.shape[1]) < torch.tensor([len(row) for row in rows])[:, None]
        return ids.to(self.runtime.device), real.long().to(self.runtime.device)

    @torch.inference_mode()
    def _forward(self, batch: list[Tokens]) -> torch.Tensor:
        ids, real = self.padded([t.ids for t in batch])
        states = self.model(input_ids=ids, attention_mask=real, output_hidden_states=True).hidden_states
        return self.joined([states[layer] for layer in self.layers], list(enumerate(batch)))

    def joined(self, states: list[torch.Tensor], turns: list[tuple[int, Tokens]]) -> torch.Tensor:
        """`[turns, layers, poolings * width]`, from each layer's `[rows, tokens, width]` and each turn's row."""
        return torch.cat([self.pooled(states, turns, pooling) for pooling in self.settings.poolings], dim=2)

    def pooled(self, states: list[torch.Tensor], turns: list[tuple[int, Tokens]], pooling: str) -> torch.Tensor:
        """Summed in float32 and then scaled, so that no state is too large to be stored in float16."""
        device, length = self.runtime.device, states[0].shape[1]
        spans = [{"mask": [t.mask], "last": [t.mask], "cls": [0]}.get(pooling, t.own) for _, t in turns]
        flat = [row * length + place for (row, _), span in zip(turns, spans, strict=True) for place in span]
        places = torch.tensor(flat, device=device)
        starts = torch.tensor([0, *itertools.accumulate(map(len, spans[:-1]))], device=device)
        each, mode = torch.arange(len(places), device=device), "max" if pooling == "max" else "mean"
        weights = places[:, None] % length + 1 if pooling == "weighted" else 1
        vectors = (self.token_states(state.flatten(0, 1)[places].float()) * weights for state in states)
        return self.scaled(torch.stack([embedding_bag(each, own, starts, mode=mode) for own in vectors], dim=1))

    def token_states(self, states: torch.Tensor) -> torch.Tensor:
        return states

    def scaled(self, vectors: torch.Tensor) -> torch.Tensor:
        return layer_norm(vectors, vectors.shape[-1:])


def _length(tokens: Tokens) -> int:
    return len(tokens.ids)
