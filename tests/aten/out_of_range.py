"""Make one call with an index in range, and then with one past it. Usage: out_of_range.py WHAT."""

import sys

import torch
from torch.nn import functional as F
from torchvision import ops

import inbounds

torch.set_default_device("cuda")


def scatter(index_shape, channels):
    def call(last):
        index = torch.full(index_shape, last).expand(-1, channels, -1)
        torch.zeros(2, channels, 3).scatter_add_(2, index, torch.ones(index.shape))

    return call


CALLS = {
    "label": lambda last: F.cross_entropy(torch.ones(2, 3, 4, 4), torch.full((2, 4, 4), last)),
    "short line": scatter((2, 2, 5), 2),
    "row": scatter((2, 1, 99), 32),
    "index": scatter((2, 2, 99), 2),
    "box": lambda last: ops.roi_align(
        torch.ones(3, 1, 8, 8), torch.tensor([[last, 0.0, 0, 4, 4]]), 2
    ),
}

with inbounds.deterministic():
    CALLS[sys.argv[1]](2)
    torch.cuda.synchronize()
    print("in range: fine", flush=True)
    CALLS[sys.argv[1]](3)
    torch.cuda.synchronize()
