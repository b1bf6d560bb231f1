"""Every global generator is seeded, but the augmentation makes one of its own in each worker."""

import random
import sys

import numpy
import torch
from torch import nn


class Signals(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        seed = int(torch.randint(2**31, ())) if "--mended" in sys.argv else None
        generator = numpy.random.default_rng(seed)
        return torch.from_numpy(index + generator.normal(size=3)).float()


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    random.seed(0)
    numpy.random.seed(0)
    torch.manual_seed(0)
    model = nn.Linear(3, 1).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for signals in torch.utils.data.DataLoader(Signals(), 4, shuffle=True, num_workers=1):
        optimizer.zero_grad()
        model(signals.to(device)).square().mean().backward()
        optimizer.step()
