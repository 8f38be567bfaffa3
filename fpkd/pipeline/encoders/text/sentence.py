"""A sentence encoder's vector for the whole prompt."""

import torch
from torch.nn.functional import rms_norm
from transformers import AutoModel, AutoModelForTextEncoding

from fpkd.core.devices import Runtime
from fpkd.pipeline.encoders.checkpoints import Checkpoint
from fpkd.pipeline.encoders.families import read_json
from fpkd.pipeline.encoders.loading import loading
from fpkd.pipeline.encoders.prompts import Prompt
from fpkd.pipeline.encoders.text.base import PromptEncoder, Tokens
from fpkd.pipeline.presets import TextSettings

ENCODER_HALVES = ("t5", "mt5", "umt5")  # of which a sentence encoder has no decoder


class SentenceEncoder(PromptEncoder):
    def __init__(self, checkpoint: Checkpoint, settings: TextSettings, runtime: Runtime) -> None:
        model_class = AutoModelForTextEncoding if checkpoint.family in ENCODER_HALVES else AutoModel
        super().__init__(checkpoint, settings, runtime, model_class)
        if self.model.config.is_encoder_decoder:
            self.model = self.model.get_encoder()
        self.model = getattr(self.model, "text_model", self.model)  # of a model for pictures too
        with loading(checkpoint):
            published = read_json(checkpoint.folder / "sentence_bert_config.json")
        self.max_tokens = min(self.max_tokens, published.get("max_seq_length") or self.max_tokens)
        self._lowers = published.get("do_lower_case")

    def tokenize(self, key: str, prompt: Prompt) -> Tokens:
        tokens = self.fitted(key, Prompt(*map(str.lower, prompt)) if self._lowers else prompt, self.closing)
        return tokens._replace(own=list(range(len(tokens.ids))))

    def scaled(self, vectors: torch.Tensor) -> torch.Tensor:
        """Not centred, so that it keeps the direction of the published embedding."""
        return rms_norm(vectors, list(vectors.shape[-1:]))
