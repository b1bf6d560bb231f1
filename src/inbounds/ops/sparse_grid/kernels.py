"""The sparse grid's Triton kernels. A row index is compared with its table before any use."""

from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from inbounds.ops.sparse_grid import blocks, reference
from inbounds.runtime.launch import cdiv, dense, floor, kernel, launch, power_of_two
from inbounds.scatter.add import scatter_add
from inbounds.scatter.samples import StoredSamples, corner_share, write_sample

BITS = tl.constexpr(blocks.BITS)
CENTRE = tl.constexpr(2 ** (blocks.BITS - 1))
REACH = tl.constexpr(blocks.REACH)
FARTHEST = tl.constexpr(reference.FARTHEST)
ELEMENTS = 256  # in a block of the forward kernel
LARGEST_TILE = 1024


def locate(rows: Tensor, points: Tensor, codes: Tensor, neighbours: Tensor, grid_dim: int) -> None:
    count, capacity = len(points), codes.numel()
    launch(
        sparse_grid_locate_kernel, cdiv(count, 128), rows, points.contiguous(), codes.contiguous(),
        neighbours.contiguous(), count, capacity, capacity.bit_length(),
        DIM=grid_dim, CORNERS=rows.shape[1], BLOCK=128,
    )  # fmt: skip


def forward(
    out: Tensor, table: Tensor, points: Tensor, rows: Tensor, smooth: bool, grid_dim: int
) -> None:
    arguments, constants = _describe(table, points, rows, smooth)
    block = ELEMENTS // constants["WIDTH"]
    programs = cdiv(len(points), block)
    launch(sparse_grid_forward_kernel, programs, out, *arguments, **constants, BLOCK=block)


def backward(
    gradients: Sequence[Tensor | None], grad: Tensor, table: Tensor, points: Tensor, rows: Tensor,
    smooth: bool, grid_dim: int,
) -> None:  # fmt: skip
    grad_table, grad_points = gradients
    arguments, constants = _describe(table, points, rows, smooth)
    grad, corners = dense(grad), rows.shape[1]
    if grad_points is not None and corners == 1:
        grad_points.zero_()
        if grad_table is None:
            return
        grad_points = None
    samples = None
    if grad_table is not None:
        shape, size = (1, 1, rows.numel()), (len(table),)
        samples = StoredSamples.empty(table, shape, size, weighted=True, repeat=corners)
    block = min(2 * ELEMENTS // constants["WIDTH"], 64)
    launch(
        sparse_grid_backward_kernel, cdiv(rows.numel(), block), grad_points,
        samples and samples.keys, samples and samples.records, grad, *arguments,
        **constants, BLOCK=block, warps=1,
    )  # fmt: skip
    if samples is not None and grad_table is not None:
        scatter_add(samples, grad.unsqueeze(0), grad_table.unsqueeze(0), _tile(grid_dim))


def _tile(grid_dim: int) -> int:
    """The cells in a block, or in as many of its layers as make a tile of a good size."""
    layers = [n for n in range(1, grid_dim + 1) if grid_dim % n == 0]
    return max(n * grid_dim**2 for n in layers if n == 1 or n * grid_dim**2 <= LARGEST_TILE)


def _describe(
    table: Tensor, points: Tensor, rows: Tensor, smooth: bool
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments that the forward and backward kernels end with."""
    features = table.shape[1]
    return (dense(table), points.contiguous(), rows.contiguous(), len(table), len(points)), {
        "CORNERS": rows.shape[1], "SMOOTH": smooth, "FEATURES": features,
        "WIDTH": min(power_of_two(features), 32),
    }  # fmt: skip


@kernel
def sparse_grid_locate_kernel(
    rows: tl.tensor, points: tl.tensor, codes: tl.tensor, neighbours: tl.tensor,
    count: tl.int64, capacity: tl.int32, halvings: tl.int32,
    DIM: tl.constexpr, CORNERS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """See `reference.locate`."""
    point = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    corner = tl.arange(0, CORNERS)[None, :]
    real = point < count
    found, code = real, tl.zeros((BLOCK,), tl.int64)
    beyond = tl.zeros((BLOCK, CORNERS), tl.int32)
    within = tl.zeros((BLOCK, CORNERS), rows.dtype.element_ty)
    for axis in tl.static_range(2, -1, -1):
        position = tl.load(points + point * 3 + axis, real, other=0.0)
        near = tl.abs(position) < FARTHEST
        whole = floor(tl.where(near, position, 0.0)).to(tl.int32)
        cell = (whole % DIM + DIM) % DIM  # Triton's % keeps the sign of a negative
        block = (whole - cell) // DIM
        found &= near & (tl.abs(block) <= REACH)
        code = (code << BITS) + block + CENTRE
        reached = cell[:, None] + (corner >> axis & 1)
        beyond = beyond * 2 + (reached == DIM).to(tl.int32)
        within = within * DIM + tl.where(reached == DIM, 0, reached)

    # The last place whose code is at most ours, one bit at a time.
    place = tl.zeros((BLOCK,), tl.int32)
    step = tl.full((), 1, tl.int32) << halvings - 1
    while step > 0:
        probe = place + step
        exists = found & (probe < capacity)
        place = tl.where(exists & (tl.load(codes + probe, exists, other=0) <= code), probe, place)
        step >>= 1
    found &= place < capacity
    found &= tl.load(codes + place, found, other=-1) == code

    row = tl.load(neighbours + place.to(tl.int64)[:, None] * 8 + beyond, found[:, None], other=-1)
    row = row.to(within.dtype)
    row = tl.where((tl.min(row, 1) >= 0)[:, None], row * (DIM * DIM * DIM) + within, -1)
    tl.store(rows + point[:, None] * CORNERS + corner, row, real[:, None])


@triton.jit
def _blend(position: tl.tensor, SMOOTH: tl.constexpr) -> tl.tuple:
    """The upper corner's weight along one axis, and its derivative."""
    t = tl.where(tl.abs(position) < FARTHEST, position - floor(position), 0.0)
    if SMOOTH:
        weight, slope = t * t * (3 - 2 * t), 6 * t * (1 - t)
    else:
        weight, slope = t, tl.full(t.shape, 1.0, t.dtype)
    return weight, slope


@kernel
def sparse_grid_forward_kernel(
    out: tl.tensor, table: tl.tensor, points: tl.tensor, rows: tl.tensor,
    cells: tl.int64, count: tl.int64, CORNERS: tl.constexpr, SMOOTH: tl.constexpr,
    FEATURES: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    point = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    real = point < count
    upper: tl.tuple = ()
    for axis in tl.static_range(3):
        upper += (_blend(tl.load(points + point * 3 + axis, real, other=0.0), SMOOTH)[0],)
    for first in range(0, FEATURES, WIDTH):
        feature = first + tl.arange(0, WIDTH)[None, :]
        total = tl.zeros((BLOCK, WIDTH), points.dtype.element_ty)
        for corner in tl.static_range(CORNERS):
            row = tl.load(rows + point * CORNERS + corner, real, other=-1).to(tl.int64)[:, None]
            inside = (row >= 0) & (row < cells) & (feature < FEATURES)
            value = tl.load(table + row * FEATURES + feature, inside, other=0.0).to(total.dtype)
            weight = corner_share(upper, corner, 3 if CORNERS == 8 else 0)
            total = tl.fma(value, weight[:, None], total)
        inside = real[:, None] & (feature < FEATURES)
        tl.store(out + point[:, None] * FEATURES + feature, total, inside)


@kernel
def sparse_grid_backward_kernel(
    grad_points: tl.tensor, keys: tl.tensor, records: tl.tensor,
    grad: tl.tensor, table: tl.tensor, points: tl.tensor, rows: tl.tensor,
    cells: tl.int64, count: tl.int64, CORNERS: tl.constexpr, SMOOTH: tl.constexpr,
    FEATURES: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """A block runs over (point, corner). Outputs that are None are skipped."""
    entry = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    point, corner = entry // CORNERS, tl.arange(0, BLOCK) % CORNERS
    real = point < count
    row = tl.load(rows + entry, real, other=-1).to(tl.int64)
    live = (row >= 0) & (row < cells)
    weights: tl.tuple = ()
    slopes: tl.tuple = ()
    for axis in tl.static_range(3):
        position = tl.load(points + point * 3 + axis, real, other=0.0)
        weight, slope = _blend(position, SMOOTH)
        is_upper = (corner >> axis & 1) == 1
        weights += (tl.where(is_upper, weight, 1 - weight),)
        slopes += (tl.where(is_upper, slope, -slope),)

    if keys is not None:
        share = weights[0] * weights[1] * weights[2]
        if CORNERS == 1:
            share = tl.full((BLOCK,), 1.0, share.dtype)
        write_sample(keys, records, entry, real, row, live, (share,))
    if grad_points is not None:
        products = tl.zeros((BLOCK, WIDTH), points.dtype.element_ty)
        for first in range(0, FEATURES, WIDTH):
            feature = first + tl.arange(0, WIDTH)[None, :]
            inside = live[:, None] & (feature < FEATURES)
            value = tl.load(table + row[:, None] * FEATURES + feature, inside, other=0.0)
            seed = tl.load(grad + point[:, None] * FEATURES + feature, inside, other=0.0)
            products = tl.fma(value.to(products.dtype), seed.to(products.dtype), products)
        dot = tl.sum(products, 1)
        owner = tl.program_id(0).to(tl.int64) * (BLOCK // CORNERS) + tl.arange(0, BLOCK // CORNERS)
        for axis in tl.static_range(3):
            term = dot * slopes[axis] * weights[(axis + 1) % 3] * weights[(axis + 2) % 3]
            total = tl.sum(tl.reshape(term, (BLOCK // CORNERS, CORNERS)), 1)
            tl.store(grad_points + owner * 3 + axis, total, owner < count)
