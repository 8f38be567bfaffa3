import fpkd
from torch.utils.data import DataLoader

data = fpkd.open_cache("fpkd-cache", dataset="meld")
values, mask = data.features("text")  # numpy, a row for each of data.turns
labels = data.labels  # places in data.classes, and -1 for no label

for batch in DataLoader(data.dataset("train"), batch_size=64, shuffle=True):
    print(batch["text"].shape, batch["text_mask"].shape, batch["label"], batch["turn"])
