"""Copy each step's activations to the host on a side stream, while the next step begins."""

import sys

import torch
from torch import nn

torch.manual_seed(0)
layer = nn.Linear(512, 512).cuda()
download = torch.cuda.Stream()
store = torch.zeros(6, 256, 512).pin_memory()

with torch.no_grad():
    for step in range(6):
        activations = layer(torch.randn(256, 512, device="cuda"))
        download.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(download):
            store[step].copy_(activations, non_blocking=True)
        if "--mended" in sys.argv:
            activations.record_stream(download)
        del activations
torch.cuda.synchronize()
print(store.mean().item())
