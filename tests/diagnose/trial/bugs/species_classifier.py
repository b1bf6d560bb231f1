"""An unknown class name becomes the label -1, while the loss ignores only -100."""

import torch
from torch import nn

CLASSES = {"finch": 0, "heron": 1, "robin": 2, "swift": 3, "wren": 4}


def to_labels(annotations):
    labels = [-100 if name is None else CLASSES.get(name, -1) for name in annotations]
    return torch.tensor(labels, device="cuda")


def train_step(clips, species):
    loss = criterion(model(clips), species)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(40, 64), nn.GELU(), nn.Linear(64, len(CLASSES))).to("cuda")
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
sheets = [
    ["wren", "finch", None, "robin", "swift", "heron", "wren", "finch"],
    ["heron", None, "swift", "wren", None, "Robin", "finch", "swift"],
    ["robin", "robin", "finch", None, "heron", "wren", "swift", "heron"],
]
losses = [train_step(torch.randn(8, 40, device="cuda"), to_labels(sheet)) for sheet in sheets]
print(torch.stack(losses).mean().item())
