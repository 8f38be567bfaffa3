"""Cached features as a torch `Dataset`, for people who write their own training loop."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from fpkd.core.features import Features
from fpkd.core.modalities import Modality
from fpkd.core.turns import Indices


class TurnDataset(Dataset[dict[str, torch.Tensor]]):
    """An item has `turn` (its index in the extraction), `label`, and each modality's values and `<modality>_mask`."""

    def __init__(self, turns: Indices, labels: NDArray[np.intp], features: Mapping[Modality, Features]) -> None:
        """`labels` and `features` have a row for each of `turns`."""
        self._turns, self._labels, self._features = turns, labels, features

    def __len__(self) -> int:
        return len(self._turns)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        item = {"turn": torch.tensor(self._turns[index]), "label": torch.tensor(self._labels[index])}
        for modality, (values, mask) in self._features.items():
            item[modality] = torch.tensor(values[index], dtype=torch.float32)
            item[f"{modality}_mask"] = torch.tensor(mask[index])
        return item
