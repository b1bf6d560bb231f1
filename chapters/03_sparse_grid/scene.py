"""The grid and the points of every experiment."""

from typing import Any

import torch
from splits import DIM
from torch import Tensor

CELL_SIZE, SPREAD, POINTS = 0.01, 0.3, 1_000_000
EDGE = 4 * DIM * CELL_SIZE  # the blocks fill the cube from -EDGE to EDGE


def build(library: Any, device: str = "cuda") -> Any:
    """A cube of 8×8×8 blocks, in which each cell's three features are its position.

    So a correct query returns the very point that was asked for.
    """
    grid = library.UnBoundedSparseDenseGrid(
        in_dim=3,
        num_embeddings=1024,
        embedding_dim=3,
        grid_dim=DIM,
        cell_size=CELL_SIZE,
        device=torch.device(device),
    )
    axis = (torch.arange(-4, 4, device=device) + 0.5) * DIM * CELL_SIZE
    centres = torch.cartesian_prod(axis, axis, axis)
    # torch-ash sizes a hash set by the number of points. Repeats give it room.
    grid.spatial_init_(centres.repeat(64, 1), dilation=0)

    blocks, cells, rows, indices = grid.items()
    assert len(rows) == len(centres)
    positions = grid.cell_to_world(blocks, cells).view(-1, DIM**3, 3)
    with torch.no_grad():
        grid.embeddings[rows, indices] = positions
    return grid


def batch(seed: int, step: int) -> Tensor:
    """One step's points. Drawn in float64, as float32's draws are coarse near zero."""
    generator = torch.Generator("cuda").manual_seed(seed * 1_000_000 + step)
    points = torch.empty(POINTS, 3, device="cuda", dtype=torch.float64)
    return (points.normal_(generator=generator) * SPREAD).float()
