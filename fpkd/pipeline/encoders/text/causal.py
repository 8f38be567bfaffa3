"""A causal language model's view of each turn, from one pass over its dialogue.

The prompts of a dialogue begin alike. They are merged into a tree of tokens, in which a token has the position that it
has in its own prompt, and attends only to those before it there. So each turn gets what its prompt alone would give.
"""

import datetime
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch.nn.functional import layer_norm
from torch.nn.utils.rnn import pad_sequence

from fpkd.core.devices import Runtime
from fpkd.core.features import Feature
from fpkd.pipeline.encoders.batching import WithinMemory, batches_by_length
from fpkd.pipeline.encoders.checkpoints import Checkpoint
from fpkd.pipeline.encoders.loading import loading, to_float16
from fpkd.pipeline.encoders.prompts import Prompt
from fpkd.pipeline.encoders.templates import parse_template
from fpkd.pipeline.encoders.text.base import LOOKAHEAD, PromptEncoder, Tokens
from fpkd.pipeline.presets import TextSettings

MAX_TOKENS = 2048  # in a prompt
MIN_TREE, MAX_TREE = 256, 4096  # tokens; attention costs the square of a tree's size
REREAD = 8  # a tree ends where the next would read at most an eighth of it again
TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")  # in a chat template, it would change the features daily
CHAT_DATE = datetime.date(2025, 1, 1)


@dataclass
class Tree:
    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)  # depth first, so a token's descendants follow it
    turns: list[Tokens] = field(default_factory=list)  # with their places in the tree
    prompts: list[Tokens] = field(default_factory=list)  # as they were given
    _path: list[int] = field(default_factory=list)  # the places of the latest prompt's tokens

    def __len__(self) -> int:
        return len(self.ids)

    def shared(self, tokens: Tokens) -> int:
        """How many of its first tokens are the latest prompt's too."""
        pairs = zip(self._path, tokens.ids, strict=False)
        return sum(1 for _ in itertools.takewhile(lambda pair: self.ids[pair[0]] == pair[1], pairs))

    def add(self, tokens: Tokens) -> "Tree":
        shared = self.shared(tokens)
        self._path[shared:] = range(len(self), len(self) + len(tokens.ids) - shared)
        self.ids += tokens.ids[shared:]
        self.positions += range(shared, len(tokens.ids))
        self.turns.append(tokens._replace(own=[self._path[place] for place in tokens.own], mask=self._path[-1]))
        self.prompts.append(tokens)
        return self

    @property
    def has_branches(self) -> bool:
        return self.positions[-1] != len(self) - 1


class CausalEncoder(PromptEncoder):
    """It loads the model without its last matrix, so it computes no logits."""

    def __init__(self, checkpoint: Checkpoint, settings: TextSettings, runtime: Runtime) -> None:
        super().__init__(checkpoint, settings, runtime)
        self.max_tokens = min(MAX_TOKENS, getattr(self.config, "max_position_embeddings", None) or MAX_TOKENS)
        self.closing = self.plain_ids("\n") if "answer" in parse_template(self.settings.prompt).fields else []
        if self.settings.chat:
            with loading(checkpoint):
                self.opening, self.closing = self._chat_frame()
        # A tree needs a model that mixes tokens by attention alone, and takes both a mask and positions from us.
        # Our mask has no sliding window, so it serves prompts that fit in one.
        layers = set(getattr(self.config, "layer_types", None) or ())
        parts = getattr(self.model, "language_model", self.model).modules()
        takes_trees = self.model.is_backend_compatible() and not any(isinstance(p, torch.nn.Conv1d) for p in parts)
        takes_trees &= layers <= {"full_attention", "sliding_attention"}
        self._longest_in_tree = (getattr(self.config, "sliding_window", None) or MAX_TOKENS) if takes_trees else 0

    def _chat_frame(self) -> tuple[list[int], list[int]]:
        """The tokens before and after a user's message. No transcript passes through the chat template."""
        message = "fpkd's prompt"
        chat = self.tokenizer.apply_chat_template(
            [{"role": "user", "content": message}],
            chat_template=TODAY.sub(lambda call: repr(CHAT_DATE.strftime(call[2])), self.tokenizer.get_chat_template()),
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
        )
        if chat.count(message) != 1:
            raise ValueError("its chat template does not show a user's message once. Set `chat = false`")
        before, after = self.tokenizer(chat.split(message), add_special_tokens=False).input_ids
        return before, after

    def tokenize(self, key: str, prompt: Prompt) -> Tokens:
        # Context goes in large steps, so that the next turns' prompts begin at the same place.
        return self.fitted(key, prompt, self.closing + self.plain_ids(prompt.ending), step=self.max_tokens // 2)

    def encode(self, prompts: Iterable[tuple[str, Prompt]]) -> Iterator[tuple[str, Feature]]:
        trees = self._trees(self.tokenize(key, prompt) for key, prompt in prompts)
        forward = WithinMemory(self._read, len)
        for batch in batches_by_length(trees, len, budget=self.runtime.batch_tokens, lookahead=64):
            for tree, rows in zip(batch, forward(batch), strict=True):
                for tokens, values in zip(tree.prompts, to_float16(rows), strict=True):
                    if len(tree.prompts) > 1 and not np.isfinite(values).all():
                        # No mask holds back infinity, so it may be another turn that overflowed.
                        values = to_float16(forward([Tree().add(tokens)])[0])[0]
                    yield tokens.key, Feature(values)

    def _trees(self, prompts: Iterator[Tokens]) -> Iterator[Tree]:
        while window := sorted(itertools.islice(prompts, LOOKAHEAD), key=lambda tokens: tokens.ids):
            tree = Tree()
            for tokens in window:
                if tree and not self._takes(tree, tokens):
                    yield tree
                    tree = Tree()
                tree.add(tokens)
            yield tree

    def _takes(self, tree: Tree, tokens: Tokens) -> bool:
        if (shared := tree.shared(tokens)) == len(tree):  # it only goes on, which any causal model can read
            return True
        is_full = len(tree) >= max(MIN_TREE, REREAD * shared) or len(tree) + len(tokens.ids) - shared > MAX_TREE
        return not is_full and max(len(tokens.ids), max(tree.positions) + 1) <= self._longest_in_tree

    @torch.inference_mode()
    def _read(self, batch: list[Tree]) -> list[torch.Tensor]:
        """For each tree, `[turns, layers, width]`."""
        branching = [tree for tree in batch if tree.has_branches]
        if 0 < len(branching) < len(batch):
            parts = {
                True: iter(self._read(branching)),
                False: iter(self._read([t for t in batch if not t.has_branches])),
            }
            return [next(parts[tree.has_branches]) for tree in batch]
        ids, real = self.padded([tree.ids for tree in batch])
        layout = self._layout(batch) if branching else {"attention_mask": real}
        states = self.model(input_ids=ids, **layout, use_cache=False, output_hidden_states=True).hidden_states
        turns = [(row, tokens) for row, tree in enumerate(batch) for tokens in tree.turns]
        pooled = self.joined([states[layer] for layer in self.layers], turns)
        return list(pooled.cpu().split([len(tree.turns) for tree in batch]))

    def _layout(self, batch: list[Tree]) -> dict[str, torch.Tensor]:
        """A token is seen from its own place until the next token that is no deeper in the tree."""
        positions = pad_sequence([torch.tensor(tree.positions) for tree in batch], batch_first=True)
        positions = positions.to(self.runtime.device)
        places = torch.arange(positions.shape[1], device=positions.device)
        has_left = (places[:, None] > places) & (positions[:, :, None] <= positions[:, None, :])
        hidden = has_left.cummax(dim=1).values | (places[:, None] < places)  # [trees, from, to]
        dtype = self.runtime.dtype
        mask = torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, torch.finfo(dtype).min)
        return {"attention_mask": mask[:, None], "position_ids": positions}

    def token_states(self, states: torch.Tensor) -> torch.Tensor:
        """A few tokens, such as the first, have states a thousand times the others', and would be all of a mean."""
        return layer_norm(states, states.shape[-1:])
