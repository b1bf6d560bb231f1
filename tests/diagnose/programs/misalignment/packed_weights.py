"""Keep a model's weights in one flat buffer, and attend to a memory that is part of it."""

import sys

import torch
import torch.nn.functional as F

HEADS, SLOTS, WIDTH = 4, 64, 32
header = 4 if "--mended" in sys.argv else 3  # a temperature, and the like

torch.manual_seed(0)
flat = torch.randn(header + HEADS * SLOTS * WIDTH, device="cuda")
memory = flat[header:].view(1, HEADS, SLOTS, WIDTH)
for _ in range(2):
    queries = torch.randn(1, HEADS, 48, WIDTH, device="cuda")
    recalled = F.scaled_dot_product_attention(queries, memory.contiguous(), memory.contiguous())
    print(recalled.mean().item())
