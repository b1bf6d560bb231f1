"""A reconstruction, not torch-ash: our own small code with the same mistake.

It has the library's names, so that the chapter's scripts and its fix run on either.
It does the same arithmetic and the same table look-ups. But it keeps its blocks in a
small cube where the library has a hash map, and only its features have a gradient.
"""

import torch
from ash.kernel import Interpolation
from torch import Tensor, nn


def cube(side: int, device: torch.device) -> Tensor:
    """Every (x, y, z) from 0 to side - 1, with x changing fastest."""
    return torch.cartesian_prod(*[torch.arange(side, device=device)] * 3).flip(1)


class BlockMap:
    """Which row of the features each block has, for blocks near the origin."""

    REACH = 16

    def __init__(self, blocks: Tensor) -> None:
        self.blocks = blocks
        self.rows = blocks.new_full((2 * self.REACH,) * 3, -1)
        at = (blocks + self.REACH).unbind(-1)
        self.rows[at] = torch.arange(len(blocks), device=blocks.device)

    def find(self, blocks: Tensor) -> tuple[Tensor, Tensor]:
        at = blocks.long() + self.REACH
        within = at.clamp(0, 2 * self.REACH - 1)
        rows = self.rows[within.unbind(-1)]
        found = (at == within).all(-1) & (rows >= 0)
        return rows * found, found


class SparseDenseGrid(nn.Module):
    def __init__(
        self,
        in_dim: int,
        num_embeddings: int,
        embedding_dim: int,
        grid_dim: int,
        cell_size: float,
        device: torch.device,
    ) -> None:
        super().__init__()
        self.grid_dim, self.cell_size, self.device = grid_dim, cell_size, device
        shape = (num_embeddings, grid_dim**in_dim, embedding_dim)
        self.embeddings = nn.Parameter(torch.zeros(shape, device=device))

        # The two tables. For each cell of a block and each of its 8 corners: which
        # of the neighbouring blocks holds that corner, and which cell it is there.
        corners = cube(grid_dim, device)[:, None] + cube(2, device)
        beyond = corners // grid_dim
        self.lut_cell_nb2grid_nb = (beyond * beyond.new_tensor([1, 2, 4])).sum(-1)
        self.lut_cell_nb2cell_idx = self._linearize_cell_coords(corners % grid_dim)

    def spatial_init_(self, points: Tensor, dilation: int) -> None:
        assert dilation == 0, "the reconstruction makes only the points' own blocks"
        blocks = (points / self.cell_size / self.grid_dim).floor().long().unique(dim=0)
        self.engine = BlockMap(blocks)
        rows, found = self.engine.find(blocks[:, None] + cube(2, self.device))
        self.neighbour_rows = torch.where(found, rows, -1)

    def items(self) -> tuple[Tensor, ...]:
        blocks, cells = self.engine.blocks, cube(self.grid_dim, self.device)
        rows, indices = self.engine.find(blocks)[0], self._linearize_cell_coords(cells)
        return blocks[:, None], cells[None], rows[:, None], indices[None]

    def cell_to_world(self, blocks: Tensor, cells: Tensor) -> Tensor:
        return ((blocks * self.grid_dim + cells) * self.cell_size).view(-1, 3)

    def _linearize_cell_coords(self, cells: Tensor) -> Tensor:
        x, y, z = cells.long().unbind(-1)
        return x + self.grid_dim * (y + self.grid_dim * z)

    def query(self, x: Tensor) -> tuple[Tensor, ...]:
        # The mistake: `block` is found before the subtraction rounds, the cell after.
        block = torch.floor(x / self.grid_dim)
        local = x - self.grid_dim * block
        rows, masks = self.engine.find(block)
        return rows, self._linearize_cell_coords(local), local.frac(), masks

    def forward(self, x: Tensor, interpolation: str) -> tuple[Tensor, Tensor]:
        assert interpolation == "linear", "the reconstruction has no other kind"
        rows, cell_indices, fractions, masks = self.query(x.detach() / self.cell_size)
        lookups = {
            "rows_ptr": rows,
            "cell_indices_ptr": cell_indices,
            "fractions_ptr": fractions,
            "masks_ptr": masks,
            "neighbour_rows_ptr": self.neighbour_rows,
            "which_neighbour_ptr": self.lut_cell_nb2grid_nb,
            "which_cell_ptr": self.lut_cell_nb2cell_idx,
        }
        return Interpolation.apply(self.embeddings, lookups), masks


class UnBoundedSparseDenseGrid(SparseDenseGrid):
    pass
