"""For each size in bytes, print how much PyTorch's allocator asks the driver for."""

import sys

import torch

for size in map(int, sys.argv[1:]):
    tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
    print("segment", torch.cuda.memory_reserved())
    del tensor
    torch.cuda.empty_cache()
