"""What runs in place of torch-ash's own queries."""

from typing import Any

import torch
from torch import Tensor

from inbounds.ops.sparse_grid.coordinates import split
from inbounds.ops.sparse_grid.function import BLEND
from inbounds.runtime import checks
from inbounds.runtime.dtypes import accumulation_dtype


def query(self: Any, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`SparseDenseGrid.query`, with the floor taken once and the split done in integers."""
    blocks, cells, near = split(x, self.grid_dim)
    rows, found = self.engine.find(blocks.int())
    x = torch.where(near.unsqueeze(-1), x, 0)
    return rows, self._linearize_cell_coords(cells.int()), x - x.detach().floor(), found & near


class SparseDenseGridQuery:
    """Interpolation at points that `query` has found, given the grid's tables of neighbours."""

    @staticmethod
    def apply(*arguments: Any) -> Tensor:
        """Takes the arguments of `_for_blending`."""
        return BLEND("auto", *_for_blending(*arguments))


class SparseDenseGridQueryBackward:
    """The gradients of `SparseDenseGridQuery` for the embeddings and the offsets."""

    @staticmethod
    def apply(z: Tensor, embeddings: Tensor, offsets: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        table, points = BLEND.gradients((0, 1), z, *_for_blending(embeddings, offsets, *rest))
        return table.view_as(embeddings), points.to(offsets.dtype)


def _for_blending(
    embeddings: Tensor,
    offsets: Tensor,
    grid_indices: Tensor,
    cell_indices: Tensor,
    masks: Tensor,
    lut_grid_nb2grid_idx: Tensor,
    lut_cell_nb2cell_idx: Tensor,
    lut_cell_nb2grid_nb: Tensor,
    grid_dim: int,
    interpolation: str = "smooth_step",
) -> tuple[Tensor, Tensor, Tensor, bool, int]:
    """A point with an index out of range, or with a corner in no block, gets no rows."""
    checks.one_of("interpolation", interpolation, ("linear", "smooth_step"))
    checks.same_device(
        embeddings=embeddings,
        offsets=offsets,
        grid_indices=grid_indices,
        cell_indices=cell_indices,
        masks=masks,
        lut_grid_nb2grid_idx=lut_grid_nb2grid_idx,
        lut_cell_nb2cell_idx=lut_cell_nb2cell_idx,
        lut_cell_nb2grid_nb=lut_cell_nb2grid_nb,
    )
    capacity, cells = len(embeddings), grid_dim**3
    because = "construct the tables with `radius=1, bidirectional=False`"
    checks.shape("lut_grid_nb2grid_idx", lut_grid_nb2grid_idx, (capacity, 8), because)
    checks.shape("lut_cell_nb2cell_idx", lut_cell_nb2cell_idx, (cells, 8), because)
    checks.shape("lut_cell_nb2grid_nb", lut_cell_nb2grid_nb, (cells, 8), because)

    block = grid_indices.flatten().clamp(0, capacity - 1)
    cell = cell_indices.flatten().clamp(0, cells - 1)
    in_range = (block == grid_indices.flatten()) & (cell == cell_indices.flatten())
    block_rows = lut_grid_nb2grid_idx[block.unsqueeze(1), lut_cell_nb2grid_nb[cell] & 7]
    complete = masks.flatten() & in_range & (block_rows >= 0).all(1)
    rows = torch.where(complete.unsqueeze(1), block_rows * cells + lut_cell_nb2cell_idx[cell], -1)

    # Just below a whole number, an offset rounds up to 1. The blend would read that as 0.
    points = offsets.to(accumulation_dtype(embeddings.dtype))
    points = torch.where(points < 1, points, points - torch.finfo(points.dtype).eps / 2)
    return embeddings.flatten(0, 1), points, rows, interpolation == "smooth_step", grid_dim
