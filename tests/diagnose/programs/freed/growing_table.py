"""Decode with a CUDA graph, while a longer prompt makes the table of positions grow."""

import sys

import torch
from torch import nn


class Decoder(nn.Module):
    def __init__(self, length):
        super().__init__()
        self.mix = nn.Linear(64, 64)
        self.angles = torch.rand(length, 64, device="cuda")

    def reserve(self, length):
        if length > len(self.angles):
            self.angles = torch.rand(length, 64, device="cuda")

    def forward(self, state):
        return self.mix(state * self.angles[: len(state)].cos())


torch.manual_seed(0)
decoder = Decoder(128 if "--mended" in sys.argv else 16).cuda().requires_grad_(False)
state = torch.randn(8, 64, device="cuda")
decoder(state)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    decoded = decoder(state)

for length in (8, 16, 100):
    decoder.reserve(length)
    state.copy_(torch.randn(8, 64))
    graph.replay()
    print(decoded.mean().item())
