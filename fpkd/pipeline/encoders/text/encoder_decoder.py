"""An encoder-decoder's view of a turn: the encoder's of its words, and the decoder's as it is about to answer."""

import torch

from fpkd.core.devices import Runtime
from fpkd.pipeline.encoders.checkpoints import Checkpoint
from fpkd.pipeline.encoders.families import read_json
from fpkd.pipeline.encoders.loading import loading
from fpkd.pipeline.encoders.prompts import Prompt
from fpkd.pipeline.encoders.text.base import PromptEncoder, Tokens
from fpkd.pipeline.presets import TextSettings


class EncoderDecoder(PromptEncoder):
    def __init__(self, checkpoint: Checkpoint, settings: TextSettings, runtime: Runtime) -> None:
        super().__init__(checkpoint, settings, runtime)
        with loading(checkpoint):
            generation = read_json(checkpoint.folder / "generation_config.json")
        starts = [getattr(self.model.config, "decoder_start_token_id", None), generation.get("decoder_start_token_id")]
        starts += [self.tokenizer.bos_token_id, self.tokenizer.pad_token_id, 0]
        start = next(token for token in starts if token is not None)
        self._start = [start, *(token for token in self.opening if token != start)]

    def tokenize(self, key: str, prompt: Prompt) -> Tokens:
        answer = self._start + self.plain_ids(prompt.ending)
        self.require_room(self.max_tokens - len(answer))
        return self.fitted(key, prompt, self.closing)._replace(answer=answer)

    @torch.inference_mode()
    def _forward(self, batch: list[Tokens]) -> torch.Tensor:
        (ids, real), (answers, _) = self.padded([t.ids for t in batch]), self.padded([t.answer for t in batch])
        output = self.model(
            input_ids=ids, attention_mask=real, decoder_input_ids=answers, use_cache=False, output_hidden_states=True
        )
        decoder_depth = len(output.decoder_hidden_states) - 1
        read = [output.encoder_hidden_states[layer] for layer in self.layers]
        said = [output.decoder_hidden_states[layer * decoder_depth // self.depth] for layer in self.layers]
        turns = [(row, t._replace(mask=len(t.answer) - 1)) for row, t in enumerate(batch)]
        return torch.cat([self.pooled(said if p == "last" else read, turns, p) for p in self.settings.poolings], dim=2)
