"""A classifier of ten classes whose labels run from 1 to 10, not from 0 to 9.

Usage: python labels.py DEVICE
"""

import sys

import torch
import torch.nn.functional as F

torch.manual_seed(0)
device = sys.argv[1]
model = torch.nn.Linear(32, 10).to(device)
features = torch.randn(6, 32, device=device)
labels = torch.tensor([3, 1, 7, 10, 2, 5], device=device)

loss = F.cross_entropy(model(features), labels)
loss.backward()
print("loss", loss.item())
