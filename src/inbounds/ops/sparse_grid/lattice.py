"""What every grid has: sizes, storage, units, and torch-ash's tables of neighbours."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from inbounds.ops.sparse_grid import function
from inbounds.ops.sparse_grid.blocks import BlockTable
from inbounds.ops.sparse_grid.coordinates import cube, place_in_cube
from inbounds.runtime import checks
from inbounds.runtime.dtypes import at_least_float32

Device = str | torch.device | None


def enumerate_neighbor_coord_offsets(
    dim: int, radius: int, bidirectional: bool, device: torch.device
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """The offsets up to `radius`, x running fastest, and a function that gives their places."""
    require_3d("dim", dim)
    low = -radius if bidirectional else 0
    return cube(low, radius + 1, device), lambda at: place_in_cube(at - low, radius + 1 - low)


def require_3d(name: str, dim: int) -> None:
    if dim != 3:
        raise checks.ArgumentError(f"`{name}` is {dim}, but grids are 3D. Pass 3.")


class Lattice(nn.Module):
    """The base of `SparseDenseGrid`. torch-ash stores its tables; here each is made when read."""

    cell_size = 1.0
    grid_indices = None  # as in torch-ash, which never sets it

    def __init__(
        self,
        in_dim: int,
        num_embeddings: int,
        embedding_dim: int,
        grid_dim: int,
        device: Device = None,
    ) -> None:
        super().__init__()
        require_3d("in_dim", in_dim)
        checks.at_least("num_embeddings", 1, num_embeddings)
        checks.at_least("embedding_dim", 1, embedding_dim)
        checks.at_least("grid_dim", 1, grid_dim)
        self.in_dim, self.num_embeddings, self.embedding_dim = 3, num_embeddings, embedding_dim
        self.grid_dim, self.num_cells_per_grid = grid_dim, grid_dim**3
        self.embeddings = nn.Parameter(
            torch.zeros(num_embeddings, grid_dim**3, embedding_dim, device=device)
        )
        self.engine = BlockTable(num_embeddings, device)

    @property
    def device(self) -> torch.device:
        return self.embeddings.device

    @device.setter
    def device(self, device: Device) -> None:
        """torch-ash's users keep this attribute up to date by hand. Here it follows `to()`."""

    @property
    def cell_coords(self) -> Tensor:
        return cube(0, self.grid_dim, self.device).int()

    @property
    def cell_indices(self) -> Tensor:
        return torch.arange(self.num_cells_per_grid, device=self.device)

    @property
    def grid_coords(self) -> Tensor:
        return self.construct_grid_neighbor_lut(0, False)[0]

    @property
    def lut_grid_nb2grid_idx(self) -> Tensor:
        return self.construct_grid_neighbor_lut(1, False)[1]

    @property
    def lut_cell_nb2grid_nb(self) -> Tensor:
        return self.construct_cell_neighbor_lut(1, False)[0]

    @property
    def lut_cell_nb2cell_idx(self) -> Tensor:
        return self.construct_cell_neighbor_lut(1, False)[1]

    def construct_cell_neighbor_lut(
        self, radius: int, bidirectional: bool
    ) -> tuple[Tensor, Tensor]:
        """For each cell and neighbour: which neighbouring block that is in, and its cell there."""
        offsets, _ = enumerate_neighbor_coord_offsets(3, radius, bidirectional, self.device)
        reach = math.ceil(radius / self.grid_dim)
        _, place = enumerate_neighbor_coord_offsets(3, reach, bidirectional, self.device)
        reached = self.cell_coords.unsqueeze(2) + offsets.T
        return place(reached // self.grid_dim), self._linearize_cell_coords(reached % self.grid_dim)

    def construct_grid_neighbor_lut(
        self, radius: int, bidirectional: bool
    ) -> tuple[Tensor, Tensor]:
        """For each row: its block's coordinates, and its neighbours' rows. -1 stands for none."""
        offsets, _ = enumerate_neighbor_coord_offsets(3, radius, bidirectional, self.device)
        blocks, rows = self.engine.items()
        coordinates = blocks.new_full((self.num_embeddings, 3), -1)
        neighbours = rows.new_full((self.num_embeddings, len(offsets)), -1)
        coordinates[rows], neighbours[rows] = blocks, self.engine.rows_around(blocks, offsets)
        return coordinates, neighbours

    def construct_grid_neighbor_lut_(self, radius: int = 1, bidirectional: bool = False) -> None:
        """torch-ash needs this after growing a grid. Here the tables are always current."""

    def transform_world_to_cell(self, x: Tensor) -> Tensor:
        return x

    def transform_cell_to_world(self, x: Tensor) -> Tensor:
        return x

    def extra_repr(self) -> str:
        return f"{self.num_embeddings} x {self.grid_dim}^3 x {self.embedding_dim}"

    def _linearize_cell_coords(self, cell_coords: Tensor) -> Tensor:
        return place_in_cube(cell_coords, self.grid_dim)

    def _delinearize_cell_indices(self, cell_indices: Tensor) -> Tensor:
        axes = [cell_indices // self.grid_dim**axis % self.grid_dim for axis in range(3)]
        return torch.stack(axes, 1).int()

    def _points(self, name: str, points: Tensor) -> Tensor:
        checks.tensors(**{name: points})
        checks.same_device(grid=self.embeddings, **{name: points})
        function.check_points(name, points)
        return at_least_float32(points) if points.is_floating_point() else points.float()
