"""A sparse grid's query: find each point's rows, then blend them.

The two operators are private halves of `query`. The second stays in bounds whatever its `rows`
are, but its backward pass is right only for rows that the first gave, which form a lattice.
"""

import torch
from torch import Tensor

from inbounds.ops.sparse_grid import reference
from inbounds.ops.sparse_grid.blocks import BlockTable
from inbounds.runtime import checks
from inbounds.runtime.backends import Backend
from inbounds.runtime.dtypes import HALVES
from inbounds.runtime.operator import Operator
from inbounds.runtime.registration import register
from inbounds.runtime.signature import Output, Signature


def query(
    embeddings: Tensor,
    points: Tensor,
    blocks: BlockTable,
    grid_dim: int,
    interpolation: str,
    backend: Backend,
) -> tuple[Tensor, Tensor]:
    """The features at `points`, which are in cells, and whether each point has any."""
    checks.one_of("interpolation", interpolation, ("nearest", "linear", "smooth_step"))
    because = "that is `num_embeddings` blocks of `grid_dim` cubed cells. Keep those two sizes"
    expected = (blocks.capacity, grid_dim**3, embeddings.shape[-1])
    checks.shape("embeddings", embeddings, expected, because)
    _check_dtypes(embeddings, points)

    corners = 1 if interpolation == "nearest" else 8
    rows = FIND(backend, points.detach(), *blocks.entries(), grid_dim, corners)
    smooth = interpolation == "smooth_step"
    features = BLEND(backend, embeddings.flatten(0, 1), points, rows, smooth, grid_dim)
    return features, rows[:, 0] >= 0


def check_arguments(
    table: Tensor, points: Tensor, rows: Tensor, smooth: bool, grid_dim: int
) -> list[Output]:
    checks.same_device(embeddings=table, x=points, rows=rows)
    _check_dtypes(table, points)
    checks.indices(rows=rows)
    checks.dimensions("embeddings", table, {2: "(cells, features)"})
    checks.divides("grid_dim cubed", grid_dim**3, cells=table.shape[0])
    check_points("x", points)
    corners = 1 if rows.shape[-1:] == (1,) else 8
    checks.shape("rows", rows, (points.shape[0], corners), "pass 1 or 8 rows for each point")
    return [Output((points.shape[0], table.shape[1]), table.dtype)]


def _check_dtypes(table: Tensor, points: Tensor) -> None:
    checks.floating("embeddings", table)
    checks.dtype("x", points, "embeddings", table.dtype, or_float32=True)
    if points.dtype in HALVES:
        raise checks.ArgumentError(f"`x` is {points.dtype}. Convert it with `x.float()`.")


def check_points(name: str, points: Tensor) -> None:
    checks.dimensions(name, points, {2: "(N, 3)"})
    checks.shape(name, points, (points.shape[0], 3), "pass one (x, y, z) for each point")


def check_find_arguments(
    points: Tensor, keys: Tensor, indices: Tensor, size: Tensor, grid_dim: int, corners: int
) -> list[Output]:
    checks.same_device(grid=keys, x=points, indices=indices, size=size)
    check_points("x", points)
    checks.floating("x", points)
    checks.indices(keys=keys, indices=indices, size=size)
    checks.at_least("grid_dim", 1, grid_dim)
    checks.at_least("num_embeddings", 1, indices.numel())
    checks.shape("keys", keys, (indices.numel(), 3), "pass one (x, y, z) for each index")
    checks.shape("size", size, (1,), "pass the number of keys that are in use")
    if corners not in (1, 8):
        raise checks.ArgumentError(f"`corners` is {corners}. Pass 1 or 8.")
    return [Output((points.shape[0], corners), _row_dtype(indices.numel(), grid_dim))]


def _row_dtype(capacity: int, grid_dim: int) -> torch.dtype:
    return torch.int32 if capacity * grid_dim**3 < 2**31 else torch.int64


def _locate(
    points: Tensor, codes: Tensor, neighbours: Tensor, grid_dim: int, corners: int
) -> Tensor:
    checks.same_device(grid=codes, x=points, neighbours=neighbours)
    check_points("x", points)
    checks.floating("x", points)
    checks.indices(codes=codes, neighbours=neighbours)
    checks.at_least("grid_dim", 1, grid_dim)
    checks.shape("neighbours", neighbours, (codes.numel(), 8), "pass 8 rows for each code")
    rows = reference.locate(points, codes, neighbours, grid_dim, corners)
    return rows.to(_row_dtype(codes.numel(), grid_dim))


# Programs that were exported with release 0.1.0 call this in place of FIND.
register(
    "sparse_grid_locate",
    "(Tensor points, Tensor codes, Tensor neighbours, SymInt grid_dim, SymInt corners) -> Tensor",
    implementation=_locate,
    fake=_locate,
)
FIND = Operator(
    "sparse_grid_find",
    Signature(
        differentiable=[],
        constants=[
            "Tensor points",
            "Tensor keys",
            "Tensor indices",
            "Tensor size",
            "SymInt grid_dim",
            "SymInt corners",
        ],
        outputs=0,
        index_outputs=1,
    ),
    check_arguments=check_find_arguments,
    reference=reference.find,
    kernels="inbounds.ops.sparse_grid.locate_kernels",
)
BLEND = Operator(
    "sparse_grid",
    Signature(
        differentiable=["Tensor table", "Tensor points"],
        constants=["Tensor rows", "bool smooth", "int grid_dim"],
    ),
    check_arguments=check_arguments,
    reference=reference.reference,
    kernels="inbounds.ops.sparse_grid.kernels",
)
