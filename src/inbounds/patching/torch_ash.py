"""What runs in place of torch-ash's own methods."""

from typing import Any

import torch
from torch import Tensor

from inbounds.ops.sparse_grid.reference import split


def query(self: Any, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`SparseDenseGrid.query`, with the floor taken once and the split done in integers."""
    blocks, cells, near = split(x, self.grid_dim)
    rows, found = self.engine.find(blocks.int())
    x = torch.where(near.unsqueeze(-1), x, 0)
    return rows, self._linearize_cell_coords(cells.int()), x - x.detach().floor(), found & near
