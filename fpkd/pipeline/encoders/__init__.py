"""The frozen encoders. They take prompts and arrays, and so import neither PyAV nor mediapipe."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from fpkd.core.features import Feature

# By input, and then by the `model_type` in a checkpoint's config.json. "*" takes every other type.
FAMILIES = {
    "text": {
        "*": "fpkd.pipeline.encoders.text:TextEncoder",
    },
    "audio": {
        "whisper": "fpkd.pipeline.encoders.audio:AudioEncoder",
        "wav2vec2": "fpkd.pipeline.encoders.audio:AudioEncoder",
        "data2vec-audio": "fpkd.pipeline.encoders.audio:AudioEncoder",
        "hubert": "fpkd.pipeline.encoders.audio:AudioEncoder",
        "wavlm": "fpkd.pipeline.encoders.audio:AudioEncoder",
    },
    "video": {
        "dinov2": "fpkd.pipeline.encoders.face:FaceEncoder",
        "dinov2_with_registers": "fpkd.pipeline.encoders.face:FaceEncoder",
        "vit": "fpkd.pipeline.encoders.face:FaceEncoder",
        "clip": "fpkd.pipeline.encoders.face:FaceEncoder",
        "clip_vision_model": "fpkd.pipeline.encoders.face:FaceEncoder",
        "timesformer": "fpkd.pipeline.encoders.face:FaceEncoder",
    },
}
# Text models that are not read as masked ones, by their `family`.
TEXT_FAMILIES = {
    "causal": "fpkd.pipeline.encoders.text.causal:CausalEncoder",
    "encoder-decoder": "fpkd.pipeline.encoders.text.encoder_decoder:EncoderDecoder",
    "sentence": "fpkd.pipeline.encoders.text.sentence:SentenceEncoder",
}


class Encoder(Protocol):
    """Made as `Encoder(checkpoint, settings, runtime)`."""

    def encode(self, inputs: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Feature]]:
        """One feature for each key, in any order. An input is a `Prompt`, a `Sound` or a `FaceStrip`."""
