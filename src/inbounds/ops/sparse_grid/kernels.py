"""The Triton kernels that blend a sparse grid's rows. A row is compared with its table first."""

from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.floats import floor
from inbounds.kernels.indexing import cdiv, next_power_of_2
from inbounds.kernels.layout import aligned_contiguous
from inbounds.ops.sparse_grid import coordinates
from inbounds.runtime.launch import kernel, launch
from inbounds.scatter.methods import write_sums
from inbounds.scatter.records import corner_share, store_sample, weight_only
from inbounds.scatter.samples import StoredSamples

FARTHEST = tl.constexpr(coordinates.FARTHEST)
BLOCK_ELEMENTS = 256  # in the forward kernel
LARGEST_TILE = 1024


def forward(
    out: Tensor,
    table: Tensor,
    points: Tensor,
    rows: Tensor,
    smooth: bool,
    grid_dim: int,
) -> None:
    shared = _shared_arguments(table, points, rows, smooth)
    block_size = BLOCK_ELEMENTS // shared["BLOCK_FEATURES"]
    launch(
        sparse_grid_forward_kernel,
        cdiv(points.shape[0], block_size),
        out_ptr=out,
        **shared,
        BLOCK_SIZE=block_size,
    )


def backward(
    gradients: Sequence[Tensor | None],
    grad_out: Tensor,
    table: Tensor,
    points: Tensor,
    rows: Tensor,
    smooth: bool,
    grid_dim: int,
) -> None:
    grad_table, grad_points = gradients
    shared = _shared_arguments(table, points, rows, smooth)
    grad_out, corners = aligned_contiguous(grad_out), rows.shape[1]
    if grad_points is not None and corners == 1:
        grad_points.zero_()
        if grad_table is None:
            return
        grad_points = None

    samples = None
    if grad_table is not None:
        shape, size = (1, 1, rows.numel()), (table.shape[0],)
        samples = StoredSamples.empty(table, shape, size, weighted=True, repeat=corners)
    block_size = min(2 * BLOCK_ELEMENTS // shared["BLOCK_FEATURES"], 64)
    launch(
        sparse_grid_backward_kernel,
        cdiv(rows.numel(), block_size),
        grad_points_ptr=grad_points,
        keys_ptr=samples and samples.keys,
        records_ptr=samples and samples.records,
        grad_out_ptr=grad_out,
        **shared,
        BLOCK_SIZE=block_size,
        num_warps=1,
    )
    if samples is not None and grad_table is not None:
        write_sums(grad_table.unsqueeze(0), samples, grad_out.unsqueeze(0), _tile(grid_dim))


def _tile(grid_dim: int) -> int:
    """The cells in a block, or in as many of its layers as make a tile of a good size."""
    layers = [n for n in range(1, grid_dim + 1) if grid_dim % n == 0]
    return max(n * grid_dim**2 for n in layers if n == 1 or n * grid_dim**2 <= LARGEST_TILE)


def _shared_arguments(table: Tensor, points: Tensor, rows: Tensor, smooth: bool) -> dict[str, Any]:
    """The arguments that both kernels take."""
    cells, features = table.shape
    return {
        "table_ptr": aligned_contiguous(table),
        "points_ptr": points.contiguous(),
        "rows_ptr": rows.contiguous(),
        "cells": cells,
        "count": points.shape[0],
        "CORNERS": rows.shape[1],
        "SMOOTH": smooth,
        "FEATURES": features,
        "BLOCK_FEATURES": min(next_power_of_2(features), 32),
    }


@triton.jit
def _upper_weight(position: tl.tensor, SMOOTH: tl.constexpr) -> tl.tuple:
    """The upper corner's weight along one axis, and its derivative."""
    t = tl.where(tl.abs(position) < FARTHEST, position - floor(position), 0.0)
    if SMOOTH:
        weight, slope = t * t * (3 - 2 * t), 6 * t * (1 - t)
    else:
        weight, slope = t, tl.full(t.shape, 1.0, t.dtype)
    return weight, slope


@kernel
def sparse_grid_forward_kernel(
    out_ptr: tl.tensor,
    table_ptr: tl.tensor,
    points_ptr: tl.tensor,
    rows_ptr: tl.tensor,
    cells: tl.int64,
    count: tl.int64,
    CORNERS: tl.constexpr,
    SMOOTH: tl.constexpr,
    FEATURES: tl.constexpr,
    BLOCK_FEATURES: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    FLOAT: tl.constexpr = points_ptr.dtype.element_ty
    point = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = point < count
    fractions: tl.tuple = ()
    for axis in tl.static_range(3):
        fraction, _ = _upper_weight(tl.load(points_ptr + point * 3 + axis, mask, other=0.0), SMOOTH)
        fractions += (fraction,)

    for first in range(0, FEATURES, BLOCK_FEATURES):
        feature = first + tl.arange(0, BLOCK_FEATURES)[None, :]
        total = tl.zeros((BLOCK_SIZE, BLOCK_FEATURES), FLOAT)
        for corner in tl.static_range(CORNERS):
            row = tl.load(rows_ptr + point * CORNERS + corner, mask, other=-1).to(tl.int64)[:, None]
            in_table = (row >= 0) & (row < cells) & (feature < FEATURES)
            value = tl.load(table_ptr + row * FEATURES + feature, in_table, other=0.0).to(FLOAT)
            weight = corner_share(fractions, corner, 3 if CORNERS == 8 else 0)
            total = tl.fma(value, weight[:, None], total)
        out_mask = mask[:, None] & (feature < FEATURES)
        tl.store(out_ptr + point[:, None] * FEATURES + feature, total, out_mask)


@kernel
def sparse_grid_backward_kernel(
    grad_points_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    records_ptr: tl.tensor,
    grad_out_ptr: tl.tensor,
    table_ptr: tl.tensor,
    points_ptr: tl.tensor,
    rows_ptr: tl.tensor,
    cells: tl.int64,
    count: tl.int64,
    CORNERS: tl.constexpr,
    SMOOTH: tl.constexpr,
    FEATURES: tl.constexpr,
    BLOCK_FEATURES: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """A block covers (point, corner). Outputs that are None are skipped."""
    FLOAT: tl.constexpr = points_ptr.dtype.element_ty
    POINTS: tl.constexpr = BLOCK_SIZE // CORNERS
    entry = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    point, corner = entry // CORNERS, tl.arange(0, BLOCK_SIZE) % CORNERS
    mask = point < count
    row = tl.load(rows_ptr + entry, mask, other=-1).to(tl.int64)
    valid = (row >= 0) & (row < cells)

    weights: tl.tuple = ()  # for each axis
    slopes: tl.tuple = ()
    for axis in tl.static_range(3):
        position = tl.load(points_ptr + point * 3 + axis, mask, other=0.0)
        weight, slope = _upper_weight(position, SMOOTH)
        is_upper = (corner >> axis & 1) == 1
        weights += (tl.where(is_upper, weight, 1 - weight),)
        slopes += (tl.where(is_upper, slope, -slope),)

    if keys_ptr is not None:
        share = weights[0] * weights[1] * weights[2]
        if CORNERS == 1:
            share = tl.full((BLOCK_SIZE,), 1.0, share.dtype)
        store_sample(keys_ptr, records_ptr, entry, mask, row, valid, weight_only(share), LENGTH=1)

    if grad_points_ptr is not None:
        products = tl.zeros((BLOCK_SIZE, BLOCK_FEATURES), FLOAT)
        for first in range(0, FEATURES, BLOCK_FEATURES):
            feature = first + tl.arange(0, BLOCK_FEATURES)[None, :]
            exists = valid[:, None] & (feature < FEATURES)
            value = tl.load(table_ptr + row[:, None] * FEATURES + feature, exists, other=0.0)
            grad = tl.load(grad_out_ptr + point[:, None] * FEATURES + feature, exists, other=0.0)
            products = tl.fma(value.to(FLOAT), grad.to(FLOAT), products)
        dot = tl.sum(products, 1)

        owner = tl.program_id(0).to(tl.int64) * POINTS + tl.arange(0, POINTS)
        for axis in tl.static_range(3):
            term = dot * slopes[axis] * weights[(axis + 1) % 3] * weights[(axis + 2) % 3]
            total = tl.sum(tl.reshape(term, (POINTS, CORNERS)), 1)
            tl.store(grad_points_ptr + owner * 3 + axis, total, owner < count)
