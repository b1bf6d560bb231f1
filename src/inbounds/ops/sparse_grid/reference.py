"""The sparse grid's look-up and interpolation in plain PyTorch."""

import torch
from torch import Tensor

from inbounds.ops.sparse_grid.coordinates import cube, search, sorted_codes, split
from inbounds.reference.gather import Taps, weighted_sum


def find(
    points: Tensor, keys: Tensor, indices: Tensor, size: Tensor, grid_dim: int, corners: int
) -> Tensor:
    """The (points, corners) rows of the flattened embeddings; all -1 if any is missing."""
    codes, order = sorted_codes(keys, size)
    place, found = search(codes, keys[order].unsqueeze(1) + cube(0, 2, keys.device))
    rows = indices[order][place]
    neighbours = torch.where(found & (rows < len(keys)), rows, -1)
    return locate(points, codes, neighbours, grid_dim, corners)


def locate(
    points: Tensor, codes: Tensor, neighbours: Tensor, grid_dim: int, corners: int
) -> Tensor:
    """`find`, given the sorted codes and for each the rows of block + (0 or 1)^3, or -1."""
    blocks, cells, near = split(points, grid_dim)
    place, found = search(codes, blocks)
    corner = torch.arange(corners, device=points.device)
    beyond = within = torch.zeros_like(corner)
    for axis in (2, 1, 0):
        cell = cells[:, axis, None] + corner // 2**axis % 2
        beyond, within = beyond * 2 + cell // grid_dim, within * grid_dim + cell % grid_dim
    block_rows = neighbours[place.unsqueeze(1), beyond].long()
    whole = near & found & (block_rows >= 0).all(1)
    return torch.where(whole.unsqueeze(1), block_rows * grid_dim**3 + within, -1)


def reference(table: Tensor, points: Tensor, rows: Tensor, smooth: bool, grid_dim: int) -> Tensor:
    inside = (rows >= 0) & (rows < len(table))
    points = torch.where(inside[:, :1], points, 0)
    t = points - points.detach().floor()
    if rows.shape[1] == 1:
        # round() has a zero slope, which gives the points a gradient of zeros instead of none.
        weight = (t - t.detach()).round()[:, :1] + 1
    else:
        t = t * t * (3 - 2 * t) if smooth else t
        x, y, z = torch.stack((1 - t, t), -1).unbind(1)
        weight = (z[:, :, None, None] * y[:, None, :, None] * x[:, None, None, :]).flatten(1)
    taps = Taps(rows.long().unsqueeze(0), weight.unsqueeze(0), inside.unsqueeze(0))
    return weighted_sum(table.unsqueeze(0), taps).squeeze(0).to(table.dtype)
