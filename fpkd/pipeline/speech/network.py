"""Whisper's forward pass on the library's weights, with fewer frames than the library's own, which insists on 1,500."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention

from fpkd.pipeline.speech.int8 import Int8Linear, has_int8

WHOLE_PADDING = 50  # frames after the sound's end that are all kept
PADDING_STEP = 16  # after those, one frame stands for about so many
FRAME_STEP = 32  # their number is rounded up to a multiple of this, as a kernel is compiled for each shape
PAIRED_LAYERS = 1 / 6  # this last share of the encoder, and the decoder, see the mean of each two frames


class Encoded(NamedTuple):
    states: Tensor  # [frames, width]
    bias: Tensor  # [frames], added to attention's scores: the logarithm of how many frames each stands for


@dataclass
class DecoderCache:
    """Keys and values, as `[layers, 2, windows, heads, frames or tokens, head width]`."""

    sound: Tensor
    bias: Tensor  # [windows, 1, 1, frames]
    text: Tensor
    length: int = 0  # tokens so far

    def drop(self, row: int) -> None:
        """The last window takes its place, so that the others are not copied."""
        self.sound[:, :, row], self.bias[row] = self.sound[:, :, -1], self.bias[-1]
        self.text[:, :, row, :, : self.length] = self.text[:, :, -1, :, : self.length]
        self.sound, self.bias, self.text = self.sound[:, :, :-1], self.bias[:-1], self.text[:, :, :-1]


class Network:
    def __init__(self, model: Any) -> None:
        encoder, decoder = model.requires_grad_(False).model.encoder, model.model.decoder
        self._convolutions = nn.Sequential(encoder.conv1, nn.GELU(), encoder.conv2, nn.GELU())
        self._frame_places, self._token_places = encoder.embed_positions.weight, decoder.embed_positions.weight
        self._encoder, self._encoder_norm = list(map(_EncoderLayer, encoder.layers)), encoder.layer_norm
        self._decoder, self._decoder_norm = list(map(_DecoderLayer, decoder.layers)), decoder.layer_norm
        self._embed, self._logits = decoder.embed_tokens, _linear(model.proj_out)
        self._heads = model.config.decoder_attention_heads

    def encode(self, spectrum: Tensor, sounding: int) -> Encoded:
        """From one window's spectrum, padded to 30 s, and the number of frames before the padding."""
        places, counts = kept_frames(sounding, len(self._frame_places))
        frames = self._convolutions(spectrum.to(self._frame_places)).T + self._frame_places
        states, bias = frames[places][None], counts.log().to(frames)
        for depth, layer in enumerate(self._encoder):
            if len(self._encoder) - depth == round(PAIRED_LAYERS * len(self._encoder)):
                states, bias = (states[:, ::2] + states[:, 1::2]) / 2, bias[::2].logaddexp(bias[1::2])
            states = layer(states, bias[None, None, None])
        return Encoded(self._encoder_norm(states)[0], bias)

    def start(self, windows: list[Encoded]) -> DecoderCache:
        like, frames = windows[0].states, max(len(window.bias) for window in windows)
        shape, width = (len(self._decoder), 2, len(windows), self._heads), like.shape[1] // self._heads
        sound, bias = like.new_zeros(*shape, frames, width), like.new_full((len(windows), 1, 1, frames), -math.inf)
        for row, window in enumerate(windows):
            bias[row, ..., : len(window.bias)] = window.bias
            for depth, layer in enumerate(self._decoder):
                sound[depth, :, row, :, : len(window.bias)] = layer.keys_and_values(window.states)
        return DecoderCache(sound, bias, like.new_empty(*shape, len(self._token_places), width))

    def step(self, tokens: list[int], cache: DecoderCache) -> Tensor:
        """Takes the next token of each window, and gives the logits of the one after."""
        states = self._embed(torch.tensor(tokens, device=cache.sound.device)[:, None])
        states = states + self._token_places[cache.length]
        cache.length += 1
        for layer, text, sound in zip(self._decoder, cache.text, cache.sound, strict=True):
            states = layer(states, text[..., : cache.length, :], sound, cache.bias)
        return self._logits(self._decoder_norm(states))[:, 0]


def kept_frames(sounding: int, total: int) -> tuple[Tensor, Tensor]:
    """Their places, and how many each stands for. The padding is only thinned, as Whisper needs it to stop."""
    whole = min(total, sounding + WHOLE_PADDING)
    count = min(total, math.ceil((whole + (total - whole) / PADDING_STEP) / FRAME_STEP) * FRAME_STEP)
    edges = torch.cat([torch.arange(whole), torch.linspace(whole, total, count - whole + 1).round().long()])
    return (edges[:-1] + edges[1:]) // 2, edges.diff()


class _Layer:
    def __init__(self, layer: Any) -> None:
        own = layer.self_attn
        self._heads, self._activation = own.num_heads, layer.activation_fn
        self._own_norm, self._last_norm = layer.self_attn_layer_norm, layer.final_layer_norm
        self._own_in, self._own_out = _linear(own.q_proj, own.k_proj, own.v_proj), _linear(own.out_proj)
        self._widen, self._narrow = _linear(layer.fc1), _linear(layer.fc2)

    def _split(self, states: Tensor, parts: int) -> Tensor:
        """To `[parts, windows, heads, places, head width]`."""
        return states.view(*states.shape[:2], parts, self._heads, -1).permute(2, 0, 3, 1, 4)

    def _feed_forward(self, states: Tensor) -> Tensor:
        return states + self._narrow(self._activation(self._widen(self._last_norm(states))))


class _EncoderLayer(_Layer):
    def __call__(self, states: Tensor, bias: Tensor) -> Tensor:
        queries, keys, values = self._split(self._own_in(self._own_norm(states)), 3)
        return self._feed_forward(states + self._own_out(_attend(queries, keys, values, bias)))


class _DecoderLayer(_Layer):
    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        cross = layer.encoder_attn
        self._cross_norm, self._sound_in = layer.encoder_attn_layer_norm, _linear(cross.k_proj, cross.v_proj)
        self._cross_in, self._cross_out = _linear(cross.q_proj), _linear(cross.out_proj)

    def keys_and_values(self, sound: Tensor) -> Tensor:
        return self._split(self._sound_in(sound[None]), 2)[:, 0]

    def __call__(self, states: Tensor, text: Tensor, sound: Tensor, bias: Tensor) -> Tensor:
        """For one token of each window, whose keys and values go into the last place of `text`."""
        own = self._split(self._own_in(self._own_norm(states)), 3)
        text[..., -1:, :] = own[1:]
        states = states + self._own_out(_attend(own[0], text[0], text[1], None))
        queries = self._split(self._cross_in(self._cross_norm(states)), 1)[0]
        return self._feed_forward(states + self._cross_out(_attend(queries, sound[0], sound[1], bias)))


def _linear(*layers: nn.Linear) -> Callable[[Tensor], Tensor]:
    """One layer with the outputs of all these."""
    weight = torch.cat([layer.weight for layer in layers]) if len(layers) > 1 else layers[0].weight
    bias = torch.cat([weight.new_zeros(layer.out_features) if layer.bias is None else layer.bias for layer in layers])
    return Int8Linear(weight, bias) if has_int8(weight.device) else functools.partial(linear, weight=weight, bias=bias)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
    """From `[windows, heads, places, head width]` to `[windows, places, width]`."""
    if bias is not None and queries.is_cpu and queries.dtype == torch.bfloat16:
        # Over many frames, torch's fused attention is two to six times as slow as this.
        size = 1 if queries.shape[2] > 1 else queries.shape[1]  # heads at a time, so that their scores stay in cache
        groups = (part.split(size, 1) for part in (queries / math.sqrt(queries.shape[3]), keys, values))
        heads = torch.cat([(q @ k.mT).add_(bias).softmax(-1) @ v for q, k, v in zip(*groups, strict=True)], 1)
    else:
        heads = scaled_dot_product_attention(queries, keys, values, bias)
    return heads.transpose(1, 2).flatten(2)
