"""torch-ash's arithmetic for finding a point's cell, apart from any kernel."""

import torch
from torch import Tensor

DIM = 8  # cells along each side of a block


def float_split(x: Tensor) -> tuple[Tensor, Tensor]:
    """From coordinates measured in cells, find each point's block and cell index."""
    block = torch.floor(x / DIM)
    cell = (x - DIM * block).long()
    cell_index = cell[..., 0] + DIM * cell[..., 1] + DIM**2 * cell[..., 2]
    return block.int(), cell_index
