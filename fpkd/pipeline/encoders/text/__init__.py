"""A masked language model's view of a turn in its context (eq. 3 and 4). The other families lie beside it."""

from fpkd.core.devices import Runtime
from fpkd.pipeline.encoders.checkpoints import Checkpoint
from fpkd.pipeline.encoders.prompts import Prompt
from fpkd.pipeline.encoders.text.base import PromptEncoder, Tokens
from fpkd.pipeline.presets import TextSettings


class TextEncoder(PromptEncoder):
    def __init__(self, checkpoint: Checkpoint, settings: TextSettings, runtime: Runtime) -> None:
        super().__init__(checkpoint, settings, runtime)
        if self.tokenizer.mask_token is None or self.model.config.is_encoder_decoder:
            raise checkpoint.error(
                "it is not a masked language model, and its prompt has a mask",
                "Leave `prompt` out, or write a template with no {mask}",
            )

    def tokenize(self, key: str, prompt: Prompt) -> Tokens:
        """A prompt that is too long loses its oldest words. The mask is put in by its id."""
        lead, context, turn, cue = self.parts(prompt)
        tail = [self.tokenizer.mask_token_id, *self.plain_ids(prompt.ending), *self.closing]
        room = self.max_tokens - len(self.opening + lead + tail)
        if self.settings.is_template:
            self.require_room(room - len(cue))
        cue = cue[-room:]  # which a speaker's name can make long
        room -= len(cue)
        turn = turn[max(0, len(turn) - room) :]
        before = self.opening + lead + context[max(0, len(context) + len(turn) - room) :]
        ids = before + turn + cue
        return Tokens(key, ids + tail, list(range(len(before), len(before + turn))) or [len(ids)], len(ids))
