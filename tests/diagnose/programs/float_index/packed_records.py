"""Send each item's number along with its features, in one tensor of the model's dtype."""

import sys

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
dtype = torch.float32 if "--mended" in sys.argv else torch.bfloat16

torch.manual_seed(0)
table = nn.Embedding(2000, 8).to(device)
numbers, features = torch.randint(1000, (32, 1)), torch.rand(32, 3)
records = torch.cat([numbers.to(dtype), features.to(dtype)], 1).to(device)
items = records[:, 0].long()
print(table(items).mean().item())
