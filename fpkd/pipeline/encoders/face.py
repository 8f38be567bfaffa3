"""An image or video encoder's tokens for each frame and region of a face: the input to FPA (eq. 8)."""

import json
from collections.abc import Iterable, Iterator

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from fpkd.core.devices import Runtime
from fpkd.core.features import Feature
from fpkd.pipeline.encoders.batching import WithinMemory, batches_by_length
from fpkd.pipeline.encoders.checkpoints import PREPROCESSOR_FILES, Checkpoint
from fpkd.pipeline.encoders.loading import load_model, loading, to_float16
from fpkd.pipeline.inputs import CROP_PIXELS, FaceStrip
from fpkd.pipeline.presets import VideoSettings


class FaceEncoder:
    def __init__(self, checkpoint: Checkpoint, settings: VideoSettings, runtime: Runtime) -> None:
        self.settings, self.runtime = settings, runtime
        self.is_video = checkpoint.family == "timesformer"
        model_class = transformers.CLIPVisionModel if checkpoint.family.startswith("clip") else transformers.AutoModel
        self.model = load_model(checkpoint, runtime, model_class)
        with loading(checkpoint):
            # Read as plain JSON: the library's image processors would crop the crop again.
            path = next(path for name in PREPROCESSOR_FILES if (path := checkpoint.folder / name).exists())
            processor = json.loads(path.read_bytes())
            processor = processor.get("image_processor", processor)
            self.mean, self.sd = (
                255 * torch.tensor(processor[name], device=runtime.device).view(-1, 1, 1)
                for name in ("image_mean", "image_std")
            )
        # DINOv2's settings give the 518 pixels of its last training stage; it is used at 224.
        self.pixels = CROP_PIXELS if checkpoint.family.startswith("dinov2") else self.model.config.image_size
        self.side = self.pixels // self.model.config.patch_size  # patches along one side

    def encode(self, strips: Iterable[tuple[str, FaceStrip]]) -> Iterator[tuple[str, Feature]]:
        """Features of `[frames, regions, width]`, with the regions row by row."""
        budget = max(1, self.runtime.batch_tokens // self.side**2)
        forward = WithinMemory(self._strips, _length)
        for batch in batches_by_length(strips, _length, budget=budget, lookahead=budget):
            for (key, strip), tokens in zip(batch, forward(batch), strict=True):
                yield key, Feature(tokens, strip.mask)

    def _strips(self, batch: list[tuple[str, FaceStrip]]) -> NDArray[np.float16]:
        masks = np.stack([strip.mask for _, strip in batch])
        if self.is_video:
            regions = self._videos(np.stack([_gaps_filled(strip) for _, strip in batch]))[masks]
        else:
            regions = self._images(np.concatenate([strip.crops[strip.mask] for _, strip in batch]))
        values = np.zeros((*masks.shape, *regions.shape[1:]), np.float16)
        values[masks] = regions
        return values

    @torch.inference_mode()
    def _images(self, crops: NDArray[np.uint8]) -> NDArray[np.float16]:
        tokens = self.model(pixel_values=self._normalised(crops)).last_hidden_state
        return self._regions(tokens[:, -(self.side**2) :])  # class and register tokens come first

    @torch.inference_mode()
    def _videos(self, crops: NDArray[np.uint8]) -> NDArray[np.float16]:
        turns, frames = crops.shape[:2]
        pixels = self._normalised(crops.reshape(-1, *crops.shape[2:])).unflatten(0, (turns, frames))
        self.model.config.num_frames = frames  # its layers tell time from space by this, whatever they are given
        tokens = self.model(pixel_values=pixels).last_hidden_state[:, 1:]
        if self.model.config.attention_type != "space_only":  # then they come patch by patch, with time innermost
            tokens = tokens.unflatten(1, (-1, frames)).transpose(1, 2).flatten(0, 1)
        regions = self._regions(tokens)
        return regions.reshape(turns, frames, *regions.shape[1:])

    def _normalised(self, crops: NDArray[np.uint8]) -> torch.Tensor:
        pixels = self.runtime.send(crops).permute(0, 3, 1, 2).float()
        if self.pixels != CROP_PIXELS:
            pixels = interpolate(pixels, self.pixels, mode="bilinear", antialias=True)
        return ((pixels - self.mean) / self.sd).to(self.runtime.dtype)

    def _regions(self, patches: torch.Tensor) -> NDArray[np.float16]:
        """From `[frames, patches, width]` to `[frames, regions, width]`."""
        if patches.is_mps:  # which can't pool to a grid that doesn't divide the side, such as 14 to 4
            patches = patches.cpu()
        picture = patches.float().transpose(1, 2).unflatten(2, (self.side, self.side))
        return to_float16(adaptive_avg_pool2d(picture, self.settings.grid).flatten(2).transpose(1, 2))


def _length(item: tuple[str, FaceStrip]) -> int:
    return int(item[1].mask.sum())


def _gaps_filled(strip: FaceStrip) -> NDArray[np.uint8]:
    """A video encoder needs every frame, so the nearest crop stands in where the face is out of view."""
    seen = np.flatnonzero(strip.mask)
    nearest = np.abs(np.arange(len(strip.mask))[:, None] - seen).argmin(axis=1)
    return np.asarray(strip.crops[seen[nearest]])
