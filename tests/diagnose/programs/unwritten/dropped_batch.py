"""Collect a score for each sample, and average them in NumPy."""

import sys

import torch
from torch.utils.data import DataLoader

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
samples = torch.rand(22, 4)
loader = DataLoader(samples, batch_size=8, drop_last="--mended" not in sys.argv)

scores = torch.empty(len(samples), device=device)
for number, batch in enumerate(loader):
    scores[8 * number : 8 * number + len(batch)] = batch.to(device).norm(dim=1)
print("mean score", scores.cpu().numpy().mean())
