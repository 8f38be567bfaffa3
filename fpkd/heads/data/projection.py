"""Projecting wide features on to their training turns' principal components, which makes a head's steps small.

A first layer's gradient is a sum of its inputs, so it learns little outside those components in any case. They are
rotated at random and not whitened: each new number then varies alike, as the old ones did, and Adam takes a like path.
"""

import math

import torch

SAMPLE_TURNS = 2048  # of train, from which the components are found
LEAST_INPUTS = 1024  # a narrower feature is left as it is
TOKEN_SHARE = 2  # a frame's regions have together so many times the components
NO_VARIANCE = 1e-6  # as a share of the first component's


def projected_width(shape: torch.Size, components: int, *, is_tokens: bool) -> int | None:
    """Of the whole feature, or of each region's token. None where projecting would save little."""
    parts = shape[0] if is_tokens else 1
    width = math.ceil(TOKEN_SHARE * components / parts) if is_tokens else components
    return width if 0 < 2 * parts * width <= shape.numel() >= LEAST_INPUTS else None


def fit_basis(values: torch.Tensor, width: int, *, is_tokens: bool) -> torch.Tensor:
    """From standardised `[turns, ...]` or `[frames, regions, width]` to `[1 or regions, inputs, width]`, in values
    that float16 can hold. Each new number has about the variance of an old one."""
    parts = values.unbind(1) if is_tokens else [values.flatten(1)]
    width = min(width, len(values))
    rotation = torch.linalg.qr(torch.randn(width, width, generator=torch.Generator().manual_seed(0))).Q
    scale = math.sqrt(width / parts[0].shape[1])
    return torch.stack([_components(part.float(), width) @ (scale * rotation) for part in parts]).half().float()


def project(values: torch.Tensor, basis: torch.Tensor, *, is_tokens: bool) -> torch.Tensor:
    if not is_tokens:
        return values.flatten(1) @ basis[0]
    by_region = values.flatten(0, 1).transpose(0, 1) @ basis
    return by_region.transpose(0, 1).reshape(*values.shape[:3], -1)


def _components(rows: torch.Tensor, count: int) -> torch.Tensor:
    """`[inputs, count]`, through the smaller of the two products of `rows` with itself."""
    is_wide = len(rows) < rows.shape[1]
    variances, vectors = (part[..., -count:] for part in torch.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows))
    lengths = torch.where(variances > NO_VARIANCE * variances[-1], variances.sqrt() if is_wide else 1.0, math.inf)
    return torch.as_tensor(rows.T @ (vectors / lengths) if is_wide else vectors / lengths)
