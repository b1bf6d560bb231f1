"""Marching cubes over a grid's blocks, in plain PyTorch on any device. Lengths are in cells.

Only a 16-bit code is kept for each cell. The rest of the work is for the cubes that the surface
crosses. A vertex is named by its edge of the lattice, so that neighbouring cubes share it, and
everything is in the order of the blocks' coordinates, whichever rows they were given.
"""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from inbounds.ops.sparse_grid import cube_cases
from inbounds.ops.sparse_grid.blocks import BlockTable
from inbounds.ops.sparse_grid.coordinates import cube, encode, place_in_cube
from inbounds.runtime import checks
from inbounds.runtime.dtypes import at_least_float32

UNKNOWN = -1  # every bit set, so that it makes any case that it enters negative
MOST_TRIANGLES = 5  # in one cube


class Field(NamedTuple):
    """A value and a weight for each cell of each row, and which surface is wanted."""

    values: Tensor
    weights: Tensor
    table: BlockTable
    grid_dim: int
    iso_value: float
    least_weight: float


def mesh(field: Field) -> tuple[Tensor, Tensor]:
    """The (V, 3) vertices, and the (T, 3) int32 indices of each triangle's three."""
    return _Cubes(field).mesh(field.iso_value, field.least_weight)


def points(field: Field) -> Tensor:
    """Where the surface crosses an edge whose two ends are known, in a whole cube or not."""
    return _Cubes(field).points(field.iso_value, field.least_weight)


def check_count(vertices: int) -> None:
    if vertices > 2**31:
        raise checks.ArgumentError(
            f"The mesh would have {vertices} vertices, more than int32 indices can name. Extract "
            "it in parts, by setting the weights of the rest to zero."
        )


class _Cubes:
    """A cell is named by its place among the blocks' cells, in order."""

    def __init__(self, field: Field) -> None:
        values, weights, table, grid_dim, *_ = field
        blocks, rows = table.items()
        order = encode(blocks).argsort()
        self.blocks, rows = blocks[order], rows[order]
        self.values, self.weights = at_least_float32(values[rows]), weights[rows]
        self.grid_dim, self.cells, self.device = grid_dim, grid_dim**3, blocks.device

        # For each block, the places of block + (0 or 1)^3. One that is missing is past the end.
        place_of_row = rows.new_full((table.capacity + 1,), len(rows))
        place_of_row[rows] = torch.arange(len(rows), device=self.device)
        self.corners = cube(0, 2, self.device)
        self.neighbours = place_of_row[table.rows_around(self.blocks, self.corners)]

        # For each cell of a block and each corner: which neighbour that is in, and where.
        self.coordinates = cube(0, grid_dim, self.device)
        reached = self.coordinates.unsqueeze(2) + self.corners.T
        self.beyond = place_in_cube(reached // grid_dim, 2)
        self.within = place_in_cube(reached % grid_dim, grid_dim)

    def mesh(self, iso_value: float, least_weight: float) -> tuple[Tensor, Tensor]:
        cases = (self.values < iso_value).short().masked_fill_(~self._known(least_weight), UNKNOWN)
        for axis in range(3):
            cases |= self._next_along(axis, cases, UNKNOWN) << 2**axis
        crossed = ((cases > 0) & (cases < 255)).flatten().nonzero()[:, 0]

        table = table_of_cases().to(self.device)
        case = cases.flatten()[crossed].long()
        owner, number = (table[:, :, 0, 0] >= 0)[case].nonzero().unbind(1)
        corner, axis_of_edge = table[case[owner], number].unbind(-1)
        edges = self._at_corner(crossed[owner].unsqueeze(1), corner) * 3 + axis_of_edge
        edges, triangles = edges.unique(return_inverse=True)
        check_count(len(edges))
        return self._crossings(edges // 3, edges % 3, iso_value), triangles.int()

    def points(self, iso_value: float, least_weight: float) -> Tensor:
        signs = torch.where(self._known(least_weight), self.values - iso_value, 0).sign().short()
        crossed = [signs * self._next_along(axis, signs, 0) < 0 for axis in range(3)]
        cell, axis = torch.stack(crossed, -1).view(-1, 3).nonzero().unbind(1)
        return self._crossings(cell, axis, iso_value)

    def _known(self, least_weight: float) -> Tensor:
        return (self.weights >= least_weight) & self.values.isfinite()

    def _next_along(self, axis: int, codes: Tensor, missing: int) -> Tensor:
        """For each cell, the code of the cell after it."""
        volume, dim = codes.unflatten(1, (self.grid_dim,) * 3), 3 - axis
        faces = volume.narrow(dim, 0, 1)
        faces = torch.cat([faces, faces.new_full((1, *faces.shape[1:]), missing)])
        rest = volume.narrow(dim, 1, self.grid_dim - 1)
        return torch.cat([rest, faces[self.neighbours[:, 2**axis]]], dim).flatten(1)

    def _at_corner(self, cell: Tensor, corner: Tensor) -> Tensor:
        block, cell = cell // self.cells, cell % self.cells
        neighbour = self.neighbours[block, self.beyond[cell, corner]]
        return neighbour * self.cells + self.within[cell, corner]

    def _crossings(self, cell: Tensor, axis: Tensor, iso_value: float) -> Tensor:
        corner, values = 1 << axis, self.values.flatten()
        low, high = values[cell] - iso_value, values[self._at_corner(cell, corner)] - iso_value
        start = self.blocks[cell // self.cells].long() * self.grid_dim
        start += self.coordinates[cell % self.cells]
        return start + (low / (low - high)).unsqueeze(1) * self.corners[corner]


@functools.cache
def table_of_cases() -> Tensor:
    """By case, triangle and vertex: the lower corner and the axis of its edge, or -1."""
    none = ((-1, -1),) * 3
    cases = [(*cube_cases.triangles(case), *[none] * MOST_TRIANGLES) for case in range(256)]
    return torch.tensor([case[:MOST_TRIANGLES] for case in cases], device="cpu")
