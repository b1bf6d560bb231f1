"""Stage what lies after torch-ash's two tables, and query one bad point, forward and backward.

Usage: neighbour.py zeros|floats zeros|floats, for what lies there during each of the two passes.
"""

import sys

import scene
import torch

grid = scene.build("ash")
neighbours = []
for name in ("lut_cell_nb2cell_idx", "lut_cell_nb2grid_nb"):
    table = getattr(grid, name)
    both = torch.cat([table, torch.zeros_like(table)])
    setattr(grid, name, both[: len(table)])
    neighbours.append(both[len(table) :].view(torch.float32))  # stands for an unrelated tensor


def write(contents: str) -> None:
    for neighbour in neighbours:
        # Through .data, or autograd would take this for a change to the table that it saved.
        neighbour.data.fill_({"zeros": 0.0, "floats": 0.5}[contents])


write(sys.argv[1])
features, _ = grid(torch.tensor([[0.013, 0.013, -1e-9]], device="cuda"), interpolation="linear")
print("features", *(f"{round(value, 4) + 0:.4f}" for value in features[0].tolist()))
write(sys.argv[2])
features.sum().backward()
torch.cuda.synchronize()
