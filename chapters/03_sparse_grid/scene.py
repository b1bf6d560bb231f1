"""The grid and the points of every experiment. A correct query returns the point itself."""

from typing import Any

import torch
from splits import DIM, integer_split
from torch import Tensor

CELL_SIZE, SPREAD, POINTS = 0.01, 0.3, 1_000_000
EDGE = 4 * DIM * CELL_SIZE  # the blocks fill the cube from -EDGE to EDGE


def fill(grid: Any) -> Any:
    """Allocate the cube, and make each cell's features its world position."""
    centres = (torch.arange(-4, 4, device=grid.device) + 0.5) * DIM * CELL_SIZE
    # Repeated, because torch-ash sizes a hash set by the number of points and we want it roomy.
    grid.spatial_init_(torch.cartesian_prod(centres, centres, centres).repeat(64, 1), dilation=0)
    blocks, cells, rows, indices = grid.items()
    assert len(rows) == 8**3
    with torch.no_grad():
        grid.embeddings[rows, indices] = grid.cell_to_world(blocks, cells).view(-1, DIM**3, 3)
    return grid


def build(library: str, patched: bool = False) -> Any:
    if library == "ash":
        import ash

        grid = fill(ash.UnBoundedSparseDenseGrid(3, 1024, 3, DIM, CELL_SIZE, torch.device("cuda")))
        find = grid.engine.find
    else:
        import reconstruction

        grid = reconstruction.Grid(CELL_SIZE)
        find = grid.find

    def query(x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        blocks, cells, offsets = integer_split(x)
        rows, found = find(blocks)
        return rows, cells, offsets, found

    if patched:
        grid.query = query
    return grid


def batch(seed: int, step: int) -> Tensor:
    """Drawn in float64, because a float32 generator is too coarse this close to zero."""
    generator = torch.Generator("cuda").manual_seed(seed * 1_000_000 + step)
    points = torch.randn(POINTS, 3, generator=generator, device="cuda", dtype=torch.float64)
    return (points * SPREAD).float()
