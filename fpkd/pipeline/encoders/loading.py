"""Putting a checkpoint's weights on a device, in the precision that is fastest there."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from fpkd.core.devices import Runtime, is_out_of_memory, memory_error, needing_memory
from fpkd.core.errors import BUGS, FpkdError, internal_error
from fpkd.pipeline.encoders.checkpoints import Checkpoint

# Parts that no feature passes through, so a checkpoint may lack them.
UNUSED_WEIGHTS = ("pooler.", "masked_spec_embed", "mask_token")
WHISPERS_DECODER = "decoder."

_ONE_AT_A_TIME = threading.Lock()  # while it builds a model, the library changes torch's global defaults


def load_model(checkpoint: Checkpoint, runtime: Runtime, model_class: Any = transformers.AutoModel) -> Any:
    """A text model may be too large for main memory, so each of its weights goes straight from file to device."""
    unused = (
        UNUSED_WEIGHTS
        if checkpoint.input == "text" or checkpoint.is_transcriber
        else (*UNUSED_WEIGHTS, WHISPERS_DECODER)
    )
    if runtime.device.type == "cuda":
        # cuDNN's attention builds a plan for each new shape, which takes longer than a batch. torch's own need none.
        torch.backends.cuda.enable_cudnn_sdp(False)
    is_encoder_alone = checkpoint.family == "whisper" and model_class is transformers.AutoModel
    with _ONE_AT_A_TIME, loading(checkpoint):
        model, report = model_class.from_pretrained(
            checkpoint.folder,
            dtype=runtime.dtype,
            device_map=runtime.device if checkpoint.input == "text" else None,
            output_loading_info=True,
            **({"decoder_layers": 0} if is_encoder_alone else {}),
        )
        # The library would fill these with random numbers.
        if lacking := sorted(k for k in report["missing_keys"] if not any(part in k for part in unused)):
            raise ValueError(f"it lacks {len(lacking)} of its architecture's weights, such as {lacking[0]}")
        if is_encoder_alone:
            model = model.encoder
    with needing_memory(checkpoint.name):  # the files are sound by now
        return model.to(runtime.device).eval()


@contextmanager
def loading(checkpoint: Checkpoint) -> Iterator[None]:
    """Hushes the library's reports of unused task heads, and names the model in whatever goes wrong."""
    logging: Any = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except BUGS as error:
        raise internal_error(f"loading {checkpoint.name}", error) from error
    except Exception as error:  # each file format has errors of its own
        if is_out_of_memory(error):
            raise memory_error(checkpoint.name, error) from error
        raise checkpoint.error(str(error)) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def chosen_layers(layers: Sequence[int], depth: int, checkpoint: Checkpoint) -> list[int]:
    """Indices in a model's hidden states, where 0 is the input to its first layer and -1 the output of its last."""
    if bad := [layer for layer in layers if not -depth - 1 <= layer <= depth]:
        raise FpkdError(f"{checkpoint.name} has layers 0 to {depth}, so `layers` can't include {bad[0]}.")
    return sorted({layer % (depth + 1) for layer in layers})


def to_float16(values: torch.Tensor) -> NDArray[np.float16]:
    return values.to(torch.float16).cpu().numpy()
