"""The ring buffer wraps between batches but not within one, so a CuPy kernel writes past it."""

import cupy as cp
import numpy as np
import torch
from torch import nn

SOURCE = """
extern "C" __global__ void store_rows(float* ring, const float* rows, int start, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) ring[start + i] = fminf(fmaxf(rows[i], -5.f), 5.f);
}
"""
store_rows = cp.RawKernel(SOURCE, "store_rows")


class ReplayBuffer:
    def __init__(self, capacity, width):
        self.observations = torch.zeros(capacity, width, device="cuda")
        self.cursor = 0

    def add(self, batch):
        ring, rows = cp.asarray(self.observations), cp.asarray(batch)
        start, n = self.cursor * batch.shape[1], batch.numel()
        store_rows(((n + 127) // 128,), (128,), (ring, rows, np.int32(start), np.int32(n)))
        self.cursor = (self.cursor + len(batch)) % len(self.observations)


torch.manual_seed(0)
dynamics = nn.Sequential(nn.Linear(18, 18), nn.Tanh()).to("cuda")
replay = ReplayBuffer(capacity=250, width=18)
state = torch.randn(36, 18, device="cuda")
with torch.no_grad():
    for _ in range(9):
        state = dynamics(state) + 0.1 * torch.randn_like(state)
        replay.add(state)
print(replay.observations.std().item())
