"""The three sparse grid modules."""

import math
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from inbounds.ops.sparse_grid import function
from inbounds.ops.sparse_grid.coordinates import FARTHEST, cube, distinct, split
from inbounds.ops.sparse_grid.geometry import Geometry
from inbounds.ops.sparse_grid.lattice import Device
from inbounds.runtime import checks
from inbounds.runtime.backends import Backend

Items = tuple[Tensor, Tensor, Tensor, Tensor]


class SparseDenseGrid(Geometry):
    """Features on a 3D lattice, stored in dense blocks that exist only where they were asked for.

    As torch-ash's class of this name, whose checkpoints it loads. One cell is one unit long.

    Args:
        in_dim: must be 3.
        num_embeddings: the most blocks that the grid can hold.
        embedding_dim: the number of features in a cell.
        grid_dim: the number of cells along a block's edge.
        device: where to build it.
    """

    @property
    def bbox_min(self) -> Tensor | None:
        return self.get_bbox()[0] if self._has_box() else None

    @property
    def bbox_max(self) -> Tensor | None:
        return self.get_bbox()[1] if self._has_box() else None

    def compute_bbox_(self) -> None:
        """torch-ash needs this after growing a grid. Here the box is always current."""

    def grids_in_bound(self, grid_coords: Tensor) -> Tensor:
        return grid_coords

    def forward(
        self,
        x: Tensor,
        interpolation: Literal["nearest", "linear", "smooth_step"] = "smooth_step",
        *,
        backend: Backend = "auto",
    ) -> tuple[Tensor, Tensor]:
        """Interpolate the features at (N, 3) world points.

        Args:
            x: the points, in a dtype no wider than the embeddings' (float32 always does).
            interpolation: ``"nearest"`` reads the cell that holds the point. The other two blend
                the eight lattice points around it.
            backend: as for :func:`grid_sample`.

        Returns:
            (N, embedding_dim) features and an (N,) mask. A point that is not finite, or that needs
            a block that does not exist, has zeros, no gradient and a false mask.
        """
        x = self._points("x", x)
        if self.embeddings.dtype == torch.float64:
            x = x.double()
        cells = self.transform_world_to_cell(x)
        return function.query(
            self.embeddings, cells, self.engine, self.grid_dim, interpolation, backend
        )

    @torch.no_grad()
    def spatial_init_(
        self, points: Tensor, dilation: int = 1, bidirectional: bool = False
    ) -> Items:
        """Allocate the blocks that hold these world points, and ``dilation`` more along each axis.

        The extra blocks lie on the upper side, or on both if ``bidirectional``. The same points, in
        any order, give the same rows. If there are too many blocks, none is added.

        Returns:
            What :meth:`items` returns, for the blocks that the points asked for.
        """
        points = self._points("points", points)
        checks.at_least("dilation", 0, dilation)
        if bad := int((~points.isfinite().all(1)).sum()):
            raise checks.ArgumentError(
                f"`points` has {bad} rows with NaN or infinity. Nothing was added. Drop them with "
                "`points[points.isfinite().all(1)]`."
            )
        cells = self.transform_world_to_cell(points).clamp(-(2.0**60), 2.0**60)
        blocks, _, _ = split(cells, self.grid_dim, farthest=math.inf)
        blocks = distinct(self.grids_in_bound(blocks))
        blocks = self._dilated(blocks, dilation, (1, -1) if bidirectional else (1,))
        self.engine.insert_keys(blocks)
        return self._items(blocks, self.engine.find(blocks)[0])

    def query(self, x: Tensor) -> Items:
        """Find (N, 3) points that are given in cells.

        Returns:
            Each point's block row (N,), its cell within the block (N,), its position within that
            cell (N, 3), and whether the block exists (N,). Both indices are always in range.
        """
        x = self._points("x", x)
        blocks, cells, near = split(x, self.grid_dim)
        rows, found = self.engine.find(blocks)
        index = self._linearize_cell_coords(cells)
        x = torch.where(x.abs() < FARTHEST, x, 0)
        return rows * near, index, x - x.detach().floor(), found & near

    def items(self) -> Items:
        """Every block and cell, shaped so that ``embeddings[block_rows, cell_indices]`` broadcasts.

        Returns:
            Block coordinates (B, 1, 3), cell coordinates (1, M, 3), block rows (B, 1) and cell
            indices (1, M), for B blocks of M cells.
        """
        return self._items(*self.engine.items())

    def cell_to_world(self, grid_coords: Tensor, cell_coords: Tensor) -> Tensor:
        """The (B * M, 3) world positions of these cells of these blocks."""
        cells = grid_coords.reshape(-1, 1, 3) * self.grid_dim + cell_coords.reshape(1, -1, 3)
        return self.transform_cell_to_world(cells).reshape(-1, 3)

    def get_bbox(self, force_recompute: bool = False) -> tuple[Tensor, Tensor]:
        """The lowest and highest world corner of the blocks. It is always recomputed."""
        blocks = self._some_blocks()
        low, high = blocks.amin(0) * self.grid_dim, (blocks.amax(0) + 1) * self.grid_dim
        return self.transform_cell_to_world(low.float()), self.transform_cell_to_world(high.float())

    def uniform_sample(self, num_samples: int, space: Literal["occupied"] = "occupied") -> Tensor:
        """(num_samples, 3) world points, uniform over the blocks."""
        checks.one_of("space", space, ("occupied",))
        blocks = self._some_blocks()
        chosen = blocks[torch.randint(len(blocks), (num_samples,), device=self.device)]
        within = torch.rand(num_samples, 3, device=self.device)
        return self.transform_cell_to_world((chosen + within) * self.grid_dim)

    def _has_box(self) -> bool:
        return self.engine.size() > 0

    def _dilated(self, blocks: Tensor, dilation: int, directions: tuple[int, ...]) -> Tensor:
        """The blocks at most double with each pass, so that too many are noticed early."""
        for unit in torch.eye(3, dtype=torch.long, device=self.device):
            for direction in directions:
                covered = 0
                while covered < dilation:
                    if len(blocks) > self.num_embeddings:
                        raise self.engine.too_many(f"at least {len(blocks)} blocks")
                    shift = min(covered + 1, dilation - covered)
                    shifted = self.grids_in_bound(blocks + unit * (direction * shift))
                    blocks, covered = distinct(torch.cat([blocks, shifted])), covered + shift
        return blocks

    def _items(self, blocks: Tensor, rows: Tensor) -> Items:
        return blocks[:, None], self.cell_coords[None], rows[:, None], self.cell_indices[None]

    def _some_blocks(self) -> Tensor:
        blocks = self.engine.keys()
        if len(blocks) == 0:
            raise RuntimeError("The grid has no blocks yet. Call spatial_init_ first.")
        return blocks

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *arguments: Any) -> None:
        # Before the embeddings are overwritten, so that a refused checkpoint changes nothing.
        name = f"{prefix}embeddings"
        because = "build the grid with the sizes that the checkpoint was saved with"
        checks.shape(name, state_dict.get(name, self.embeddings), self.embeddings.shape, because)
        self.engine.check_state(state_dict, f"{prefix}engine.")
        super()._load_from_state_dict(state_dict, prefix, *arguments)


class UnBoundedSparseDenseGrid(SparseDenseGrid):
    """A :class:`SparseDenseGrid` around the origin whose cells are ``cell_size`` long."""

    def __init__(
        self,
        in_dim: int,
        num_embeddings: int,
        embedding_dim: int,
        grid_dim: int,
        cell_size: float = 0.01,
        device: Device = None,
    ) -> None:
        super().__init__(in_dim, num_embeddings, embedding_dim, grid_dim, device)
        if not 0 < cell_size < math.inf:
            raise checks.ArgumentError(f"`cell_size` is {cell_size}. Pass a positive length.")
        self.cell_size = cell_size

    def transform_world_to_cell(self, x: Tensor) -> Tensor:
        # CUDA divides by a number this way. Saying so makes the CPU round alike.
        return x * (1 / self.cell_size)

    def transform_cell_to_world(self, x: Tensor) -> Tensor:
        return x * self.cell_size


class BoundedSparseDenseGrid(SparseDenseGrid):
    """A :class:`SparseDenseGrid` of at most ``sparse_grid_dim`` blocks along each axis of a box.

    The box is [-1, 1] cubed unless given. Cells are cubes, sized so that the lattice spans the
    box's shortest side. No block is allocated outside, so the lattice's last plane along each
    axis is outside too: interpolating there needs the next cell.
    """

    _box: Tensor

    def __init__(
        self,
        in_dim: int,
        num_embeddings: int,
        embedding_dim: int,
        grid_dim: int = 8,
        sparse_grid_dim: int = 128,
        bbox_min: Tensor | None = None,
        bbox_max: Tensor | None = None,
        device: Device = None,
    ) -> None:
        super().__init__(in_dim, num_embeddings, embedding_dim, grid_dim, device)
        checks.at_least("sparse_grid_dim", 1 + (grid_dim == 1), sparse_grid_dim)
        corners = []
        for name, corner, default in (("bbox_min", bbox_min, -1), ("bbox_max", bbox_max, 1)):
            given = [default] * 3 if corner is None else corner
            corners.append(torch.as_tensor(given, dtype=torch.float32, device="cpu").detach())
            checks.shape(name, corners[-1], (3,), "pass the corner's (x, y, z)")
        low, high = corners
        self.sparse_grid_dim = sparse_grid_dim
        self.cell_size = float(((high - low) / (sparse_grid_dim * grid_dim - 1)).min())
        if not 0 < self.cell_size < math.inf:
            raise checks.ArgumentError(
                f"`bbox_min` is {low.tolist()} and `bbox_max` is {high.tolist()}. Pass finite "
                "corners with the first below the second along every axis."
            )
        self._corners = torch.stack(corners).tolist()
        self._place_box()

    def _place_box(self) -> None:
        box = torch.tensor(self._corners, dtype=torch.float32, device=self.device)
        self.register_buffer("_box", box, persistent=False)

    def _restore_box(self) -> None:
        if self._box.dtype != torch.float32 or self._box.device != self.device:
            self._place_box()

    def _has_box(self) -> bool:
        return True

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        box = self._box
        super()._apply(fn, recurse)
        if self._box is not box:  # `half()` must not move the box, nor `to_empty()` lose it
            self._place_box()
        return self

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *arguments: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *arguments)
        self._restore_box()  # `assign=True` leaves it on the meta device

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._restore_box()  # release 0.1.0 pickled its bits as integers

    def transform_world_to_cell(self, x: Tensor) -> Tensor:
        return (x - self.get_bbox()[0]) * (1 / self.cell_size)

    def transform_cell_to_world(self, x: Tensor) -> Tensor:
        return x * self.cell_size + self.get_bbox()[0]

    def grids_in_bound(self, grid_coords: Tensor) -> Tensor:
        return grid_coords[((grid_coords >= 0) & (grid_coords < self.sparse_grid_dim)).all(-1)]

    def get_bbox(self, force_recompute: bool = False) -> tuple[Tensor, Tensor]:
        """The box that the grid was built with."""
        self._restore_box()  # FSDP casts it, and `functional_call` leaves it behind
        low, high = self._box
        return low, high

    def dense_init_(self) -> None:
        """Allocate all ``sparse_grid_dim`` cubed blocks: a cube on the box's shortest side."""
        if self.sparse_grid_dim**3 > self.num_embeddings:
            raise self.engine.too_many(f"{self.sparse_grid_dim**3} blocks")
        self.engine.insert_keys(cube(0, self.sparse_grid_dim, self.device))
