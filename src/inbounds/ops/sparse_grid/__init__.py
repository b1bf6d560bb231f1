"""torch-ash's sparse-dense voxel grid: dense blocks of cells, allocated where needed."""

from inbounds.ops.sparse_grid.module import (
    BoundedSparseDenseGrid,
    SparseDenseGrid,
    UnBoundedSparseDenseGrid,
)

__all__ = ["BoundedSparseDenseGrid", "SparseDenseGrid", "UnBoundedSparseDenseGrid"]
