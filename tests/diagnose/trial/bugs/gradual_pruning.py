"""Pruning replaces the mask buffer with one made on the host, which a ctypes kernel then reads."""

import sys
from pathlib import Path

import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import native

lib = native.library()


class PrunedLinear(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.register_buffer("keep", torch.ones(inputs))

    def prune(self, count):
        weakest = self.weight.detach().norm(dim=0).argsort()[:count].tolist()
        self.keep = torch.ones(self.in_features)
        self.keep[weakest] = 0

    def apply_mask(self):
        status = lib.scale_columns(self.weight.data_ptr(), self.keep.data_ptr(), *self.weight.shape)
        assert status == 0, status


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(30, 96), nn.ReLU(), PrunedLinear(96, 10)).to("cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(5):
    inputs, targets = torch.randn(32, 30, device="cuda"), torch.randn(32, 10, device="cuda")
    loss = nn.functional.mse_loss(model(inputs), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step == 3:
        model[2].prune(24)
    model[2].apply_mask()
    print(step, loss.item())
