"""Query a sparse grid forward and backward, a million points a step, some on block faces."""

import sys

import torch

import inbounds

torch.manual_seed(0)
grid = inbounds.UnBoundedSparseDenseGrid(3, 512, 3, 8, 0.01, "cuda")
centres = (torch.arange(-4, 4, device="cuda") + 0.5) * 0.08
grid.spatial_init_(torch.cartesian_prod(centres, centres, centres), dilation=0)
blocks, cells, rows, indices = grid.items()
grid.embeddings.data[rows, indices] = grid.cell_to_world(blocks, cells).view(512, 512, 3)

faces = torch.arange(-4, 5, device="cuda") * 0.08
edges = torch.cat([faces, faces.nextafter(faces - 1), faces.nextafter(faces + 1), faces - 1e-9])
planted = torch.cartesian_prod(edges, edges, edges)
worst = torch.zeros((), device="cuda")
for _ in range(int(sys.argv[1])):
    points = torch.randn(1_000_000, 3, device="cuda") * 0.3
    points[: len(planted)] = planted
    out, mask = grid(points.requires_grad_(), "linear")
    torch.autograd.grad(out, [grid.embeddings, points], out.detach())
    worst = worst.maximum((out - points * mask.unsqueeze(1)).detach().abs().max())
assert worst < 1e-6 and mask[: len(planted)].float().mean() > 0.5
print("every answer was right")
