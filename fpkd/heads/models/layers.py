"""The layers that heads share: dropout, and the step from cached features to one vector a turn."""

import math
from collections.abc import Callable, Collection

import torch
from torch import nn

from fpkd.heads.models.fpa import FacialPerceptionAttention
from fpkd.heads.models.interface import Shape
from fpkd.heads.settings import FitSettings

USUAL_INPUTS = 1000
MOST_ROWS = 0.75
BYTE_SD = 256 / math.sqrt(12)

Rows = torch.Tensor | slice


class Seeded(nn.Module):
    """Draws from `generator`, so that heads can train at the same time. With none, it draws from torch's own."""

    generator: torch.Generator | None = None

    def bytes_like(self, values: torch.Tensor) -> torch.Tensor:
        words = torch.empty(values.numel() // 8 + 1, dtype=torch.int64, device=values.device)
        return (
            words.random_(-(2**63), None, generator=self.generator)
            .view(torch.uint8)[: values.numel()]
            .view(values.shape)
        )


class Dropout(Seeded):
    """Draws a byte a value. On a CPU, torch's own takes longer than the layer that follows it."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.threshold = min(round(256 * share), 255)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        if not self.training or not self.threshold:
            return values
        kept = self.bytes_like(values).ge_(self.threshold)  # quicker than booleans
        factors = kept.to(values.dtype).mul_(256 / (256 - self.threshold))
        return values * factors if values.requires_grad else factors.mul_(values)


class ProjectedInputLayer(nn.Linear, Seeded):
    """Learns as an `InputLayer` over the whole feature would.

    Dropout there is even noise here: on the inputs, and on the outputs for the weights that lay outside the components.
    Adam divides each step by the inputs' size, of which that noise was a large part, so the pace allows for it.
    """

    def __init__(self, shape: Shape, outputs: int, settings: FitSettings) -> None:
        super().__init__(math.prod(shape), outputs)
        reduction, variance = shape.reduction, settings.input_dropout / (1 - settings.input_dropout)
        self.gain = min(1.0, math.sqrt(USUAL_INPUTS / (self.in_features * reduction)))
        self.pace = reduction * math.sqrt((1 + variance / reduction) / (1 + variance))
        self.input_noise = math.sqrt(variance / reduction)
        self.output_noise = self.gain * math.sqrt(variance * (1 - 1 / reduction) / 3)  # of torch's first weights
        with torch.no_grad():
            self.weight.div_(self.pace)
            self.bias.div_(math.sqrt(reduction))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        values = self._noisy(values, self.input_noise)
        sums = torch.addmm(self.bias, values, self.weight.T, beta=self.gain, alpha=self.gain * self.pace)
        return self._noisy(sums, self.output_noise)

    def _noisy(self, values: torch.Tensor, sd: float) -> torch.Tensor:
        if not (self.training and sd):
            return values
        return values.add(self.bytes_like(values).view(torch.int8).float(), alpha=sd / BYTE_SD)


class InputLayer(nn.Linear):
    """Dropout and a linear layer over some modalities' features, laid end to end.

    Adam moves every weight equally fast, so a layer with more inputs learns, and memorises, faster. Scaling its output
    down lets one learning rate serve a text vector and thirteen layers of audio alike.

    A few measures are the opposite case: each says something that no other does, and would be drowned by a thousand
    numbers that repeat each other. So they are scaled up, and dropped out as much less often as they are fewer.
    """

    def __init__(self, shapes: Collection[Shape], outputs: int, settings: FitSettings) -> None:
        widths = [math.prod(shape) for shape in shapes]
        super().__init__(sum(widths), outputs)
        self.gain = min(1.0, math.sqrt(USUAL_INPUTS / sum(widths)))
        shares = [min(1, math.prod(shape) / USUAL_INPUTS) if shape.is_measures else 1 for shape in shapes]
        self.widths, shares = (widths, shares) if min(shares) < 1 else ([sum(widths)], [1.0])
        self.dropouts = nn.ModuleList(Dropout(settings.input_dropout * share) for share in shares)
        self.boosts = [1 / math.sqrt(share) / (self.gain if share < 1 else 1) for share in shares]
        with torch.no_grad():  # only the pace changes, and not the size at the start
            for weights, boost in zip(self.weight.split(self.widths, dim=1), self.boosts, strict=True):
                weights /= boost

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        if self.boosts == [1]:
            return self.gain * super().forward(self.dropouts[0](values))
        parts = zip(values.split(self.widths, dim=1), self.dropouts, self.boosts, strict=True)
        return self.gain * super().forward(torch.cat([boost * dropout(part) for part, dropout, boost in parts], dim=1))


class Readout(nn.Linear):
    """A student's classifier. It starts from zero and learns quickly, so it can read what the teacher has shaped."""

    PACE = 10

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return self.PACE * super().forward(values)


class Adapter(nn.Module):
    """One hidden layer over all of a feature's parts, so each layer or region has weights of its own."""

    def __init__(self, shape: Shape, settings: FitSettings) -> None:
        super().__init__()
        self.fpa = None
        if shape.layout == "tokens":
            self.fpa = FacialPerceptionAttention(shape[0], shape[1], shape.reduction).requires_grad_(settings.fpa)
        self.layer = (
            ProjectedInputLayer(shape, settings.width, settings)
            if shape.reduction > 1
            else InputLayer([shape], settings.width, settings)
        )

    def forward(self, values: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """`[turns, width]`, and FPA's weights for tokens."""
        weights = None
        if self.fpa:
            shares, weights = self.fpa(values, mask)
            values = shares * shares.shape[1]  # under even attention, each region's mean over the frames
        present = mask if mask.ndim == 1 else mask.any(1)
        return on_rows(present, lambda rows: nn.functional.gelu(self.layer(values[rows].flatten(1).float()))), weights


def on_rows(where: torch.Tensor, layer: Callable[[Rows], torch.Tensor]) -> torch.Tensor:
    """`layer` is given the rows to compute. Where many are not needed, such as context, they are left as zeros.

    Not on a GPU, where finding the rows costs more than computing them.
    """
    if where.device.type != "cpu" or len(rows := where.nonzero()[:, 0]) > MOST_ROWS * len(where):
        return layer(slice(None))
    found = layer(rows)
    return found.new_zeros(len(where), *found.shape[1:]).index_copy(0, rows, found)
