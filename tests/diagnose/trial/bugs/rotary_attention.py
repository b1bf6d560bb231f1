"""The rotary frequencies are a plain attribute, not a buffer, so they stay on the host."""

import sys
from pathlib import Path

import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import native

kernels = native.extension()


class Rotary(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.inv_freq = 10000 ** (-torch.arange(0, width, 2) / width)

    def forward(self, x):
        return kernels.rotary(x, self.inv_freq)


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.rope = Rotary(width)

    def forward(self, x):
        q, k = self.rope(self.query(x)), self.rope(self.key(x))
        return (q @ k.mT / x.shape[-1] ** 0.5).softmax(-1) @ x


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(20, 64), Attention(64), nn.Linear(64, 5)).to("cuda").eval()
with torch.inference_mode():
    frames = torch.randn(4, 24, 20, device="cuda")
    print(model(frames).mean().item())
