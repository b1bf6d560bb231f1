"""Score 16 batches with a plain loader and with the prefetcher, and compare."""

import sys

import torch
from fix import with_recorded_stream
from prefetcher import Prefetcher
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(*(nn.Linear(4096, 4096, device="cuda") for _ in range(8)))
noise = torch.randn(2048, 4096)
batches = [(noise * (1 + number)).pin_memory() for number in range(16)]


@torch.no_grad()
def loss_of(batch: torch.Tensor) -> torch.Tensor:
    loss = (model(batch) - batch).square().mean()
    if "--print" in sys.argv:
        print(loss.item())
    return loss


plain = torch.stack([loss_of(batch.cuda()) for batch in batches])
prefetcher = Prefetcher(batches)
for _ in range(2):  # the first epoch also has to get memory from the driver
    loader = with_recorded_stream(prefetcher) if "--fixed" in sys.argv else prefetcher
    prefetched = torch.stack([loss_of(batch) for batch in loader])
    wrong = int((~torch.isclose(prefetched, plain, rtol=1e-3)).sum())
print("wrong losses:", wrong)
