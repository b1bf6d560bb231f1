"""Choose what lies in memory after the two look-up tables, and query one bad point.

Usage: python neighbour.py zeros|floats zeros|floats
The first word is what lies there in the forward pass, and the second in the backward.
"""

import sys

import ash
import scene
import torch

grid = scene.build(ash)
neighbours = []
for name in ("lut_cell_nb2cell_idx", "lut_cell_nb2grid_nb"):
    # Copy the table into a tensor twice its size. The rest plays an unrelated tensor.
    table = getattr(grid, name)
    both = torch.cat([table, torch.zeros_like(table)])
    setattr(grid, name, both[: len(table)])
    neighbours.append(both[len(table) :].view(torch.float32))


def write(contents: str) -> None:
    for neighbour in neighbours:
        # Through .data, or autograd would see a change to the table that it saved.
        neighbour.data.fill_({"zeros": 0.0, "floats": 0.5}[contents])


write(sys.argv[1])
point = torch.tensor([[0.013, 0.013, -1e-9]], device="cuda")
features, _ = grid(point, interpolation="linear")
print("features", *(f"{round(value, 4) + 0:.4f}" for value in features[0].tolist()))

write(sys.argv[2])
features.sum().backward()
torch.cuda.synchronize()
