"""An extraction as a torch `Dataset`, for people who write their own training loop."""

from typing import TYPE_CHECKING

import torch
from torch.utils.data import Dataset

from fpkd.cache.turn import Modality

if TYPE_CHECKING:
    from fpkd.cache.reading import Extraction


class TurnDataset(Dataset[dict[str, torch.Tensor]]):
    """An item has `turn` (its place in the extraction), `label`, and each modality's values and `<modality>_mask`."""

    def __init__(self, extraction: "Extraction", places: list[int], modalities: tuple[Modality, ...]) -> None:
        self._places = places
        self._labels = extraction.labels
        self._features = {modality: extraction.features(modality) for modality in modalities}

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        place = self._places[index]
        item = {"turn": torch.tensor(place), "label": torch.tensor(self._labels[place])}
        for modality, (values, mask) in self._features.items():
            item[modality] = torch.tensor(values[place], dtype=torch.float32)
            item[f"{modality}_mask"] = torch.tensor(mask[place])
        return item
