"""A metric loss whose value is finite. The square root has no derivative on the diagonal."""

import sys

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
floor = 1e-12 if "--mended" in sys.argv else 0.0
torch.manual_seed(0)
encoder = nn.Linear(6, 3).to(device)
optimizer = torch.optim.Adam(encoder.parameters())
for _ in range(3):
    points = encoder(torch.randn(5, 6, device=device))
    squared = (points[:, None] - points[None]).square().sum(-1) + floor
    loss = (1 - squared.sqrt()).relu().mean()
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(encoder.parameters(), 1.0)
    optimizer.step()
