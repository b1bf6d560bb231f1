"""A sparse grid's query: find each point's rows, then blend them.

The two registered ops are private halves of `query`. The second stays in bounds whatever its `rows`
are, but its backward pass is right only for rows that the first gave, which form a lattice.
"""

from typing import Any

import torch
from torch import Tensor

from inbounds.ops.operator import Backend, Operator, run_taped
from inbounds.ops.sparse_grid import reference
from inbounds.ops.sparse_grid.blocks import BlockTable
from inbounds.runtime import checks
from inbounds.runtime.modes import is_plain_eager
from inbounds.runtime.tape import Taped


def query(
    embeddings: Tensor, points: Tensor, blocks: BlockTable, grid_dim: int, interpolation: str,
    backend: Backend,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The features at `points`, which are in cells, and whether each point has any."""
    checks.one_of("interpolation", interpolation, ("nearest", "linear", "smooth_step"))
    because = "that is `num_embeddings` blocks of `grid_dim` cubed cells. Keep those two sizes"
    expected = (blocks.capacity, grid_dim**3, embeddings.shape[-1])
    checks.shape("embeddings", embeddings, expected, because)
    _check_dtypes(embeddings, points)
    blocks.refresh()
    tensors = (points.detach(), blocks.codes, blocks.neighbours)
    locate = reference.locate
    if OPERATOR.uses_triton(backend, embeddings):
        locate = _locate if is_plain_eager(tensors) else _locate_op
    rows = locate(*tensors, grid_dim, 1 if interpolation == "nearest" else 8)
    smooth = interpolation == "smooth_step"
    features = OPERATOR(backend, embeddings.flatten(0, 1), points, rows, smooth, grid_dim)
    return features, rows[:, 0] >= 0


def check(
    table: Tensor, points: Tensor, rows: Tensor, smooth: bool, grid_dim: int
) -> tuple[int, ...]:
    checks.same_device(embeddings=table, x=points, rows=rows)
    _check_dtypes(table, points)
    checks.indices(rows=rows)
    checks.dimensions("embeddings", table, {2: "(cells, features)"})
    checks.divides("grid_dim cubed", grid_dim**3, cells=table.shape[0])
    check_points("x", points)
    corners = 1 if rows.shape[-1:] == (1,) else 8
    checks.shape("rows", rows, (points.shape[0], corners), "pass 1 or 8 rows for each point")
    return (points.shape[0], table.shape[1])


def _check_dtypes(table: Tensor, points: Tensor) -> None:
    checks.floating("embeddings", table)
    checks.dtype("x", points, "embeddings", table.dtype, or_wide=True)
    if points.dtype in checks.HALVES:
        raise checks.ArgumentError(f"`x` is {points.dtype}. Convert it with `x.float()`.")


def check_points(name: str, points: Tensor) -> None:
    checks.dimensions(name, points, {2: "(N, 3)"})
    checks.shape(name, points, (points.shape[0], 3), "pass one (x, y, z) for each point")


def _new_rows(
    points: Tensor, codes: Tensor, neighbours: Tensor, grid_dim: int, corners: int
) -> Tensor:
    checks.same_device(grid=codes, x=points, neighbours=neighbours)
    check_points("x", points)
    checks.floating("x", points)
    checks.indices(codes=codes, neighbours=neighbours)
    checks.at_least("grid_dim", 1, grid_dim)
    checks.shape("neighbours", neighbours, (codes.numel(), 8), "pass 8 rows for each code")
    narrow = codes.numel() * grid_dim**3 < 2**31
    return points.new_empty((points.shape[0], corners), dtype=torch.int32 if narrow else torch.long)


def _launch_locate(*arguments: Any) -> tuple[Tensor]:
    rows = _new_rows(*arguments)
    OPERATOR.kernels.locate(rows, *arguments[:-1])
    return (rows,)


def _locate(
    points: Tensor, codes: Tensor, neighbours: Tensor, grid_dim: int, corners: int
) -> Tensor:
    arguments = (points, codes, neighbours, grid_dim, corners)
    return run_taped(_taped_locate, ("x", "grid", "neighbours"), arguments)[0]


_taped_locate = Taped(_launch_locate, 3)
_locate_op = torch.library.custom_op("inbounds::sparse_grid_locate", _locate, mutates_args=())
_locate_op.register_fake(_new_rows)

OPERATOR = Operator(
    "sparse_grid",
    ["Tensor table", "Tensor points"],
    ["Tensor rows", "bool smooth", "int grid_dim"],
    check,
    reference.reference,
)
