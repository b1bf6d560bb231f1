"""Data-parallel training, under a launcher or with `--spawn`. `--fault` names one for rank 1."""

import argparse
import ctypes
import os

import torch
import torch.distributed as dist
from torch import nn


def train(rank, options):
    if options.spawn:
        store = f"file://{os.path.abspath('rendezvous')}"
        dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    else:
        dist.init_process_group("gloo")
    rank, device = dist.get_rank(), "cuda" if torch.cuda.is_available() else "cpu"

    torch.manual_seed(rank)
    layers = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 1)).to(device)
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(options.steps):
        tokens = torch.randint(10, (5,), device=device)
        if rank == 1 and step == options.steps - 2:
            if options.fault == "index":
                tokens[2] = 12
            if options.fault == "signal":
                ctypes.string_at(8)

        loss = model(tokens).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses = [torch.zeros(()) for _ in range(2)]
        dist.all_gather(losses, loss.detach().cpu())
        if rank == 0:
            torch.save(model.state_dict(), "last.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--spawn", action="store_true")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--fault", choices=("index", "signal"))
    options = parser.parse_args()
    if options.spawn:
        torch.multiprocessing.spawn(train, (options,), nprocs=2)
    else:
        train(None, options)
