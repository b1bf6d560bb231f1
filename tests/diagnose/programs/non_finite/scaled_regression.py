"""Mixed precision, with a scale so large that the first steps are skipped, as is usual.

Unless the prices are normalised, the first layer overflows float16, and no step is ever taken.
"""

import sys

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
prices = torch.rand(16, 4, device=device) * (1 if "--mended" in sys.argv else 6e4)
model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 1)).to(device)
nn.init.ones_(model[0].weight)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
scaler = torch.amp.GradScaler(device, init_scale=2.0**20)
for _ in range(12):
    with torch.autocast(device, torch.float16):
        loss = nn.functional.mse_loss(model(prices), torch.ones(16, 1, device=device))
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    print(loss.item(), norm.item())
assert scaler.get_scale() < 2.0**20
