"""The reconstruction's kernel, in Triton, and its autograd function."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def interpolate(
    features_ptr: tl.tensor,  # going backward, this and the next are gradients
    out_ptr: tl.tensor,
    rows_ptr: tl.tensor,
    cell_indices_ptr: tl.tensor,
    fractions_ptr: tl.tensor,
    masks_ptr: tl.tensor,
    neighbour_rows_ptr: tl.tensor,
    which_neighbour_ptr: tl.tensor,
    which_cell_ptr: tl.tensor,
    points: tl.int32,
    CELLS: tl.constexpr,
    FEATURES: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    """One copy of this handles one feature of 128 points."""
    point = tl.program_id(0) * 128 + tl.arange(0, 128)
    feature = tl.program_id(1)
    mask = tl.load(masks_ptr + point, point < points, other=0) != 0
    own_row = tl.load(rows_ptr + point, mask)
    cell_index = tl.load(cell_indices_ptr + point, mask)
    out_ptrs = out_ptr + point * FEATURES + feature
    total = tl.zeros((128,), tl.float32)

    for corner in tl.static_range(8):
        # Both tables have CELLS rows, and nothing compares cell_index with that.
        neighbour = tl.load(which_neighbour_ptr + cell_index * 8 + corner, mask)
        cell = tl.load(which_cell_ptr + cell_index * 8 + corner, mask)
        row = tl.load(neighbour_rows_ptr + own_row * 8 + neighbour, mask, other=-1)
        mask &= row != -1

        weight = tl.full((128,), 1.0, tl.float32)
        for axis in tl.static_range(3):
            fraction = tl.load(fractions_ptr + point * 3 + axis, mask, other=0.0)
            weight *= fraction if corner >> axis & 1 else 1 - fraction

        corner_ptrs = features_ptr + (row * CELLS + cell) * FEATURES + feature
        if BACKWARD:
            tl.atomic_add(corner_ptrs, weight * tl.load(out_ptrs, mask), mask)
        else:
            total += weight * tl.load(corner_ptrs, mask, other=0.0)

    if not BACKWARD:
        tl.store(out_ptrs, total, mask)


def launch(
    features: Tensor, out: Tensor, lookups: dict[str, Tensor], backward: bool
) -> None:
    interpolate[triton.cdiv(len(out), 128), features.shape[2]](
        features_ptr=features,
        out_ptr=out,
        **lookups,
        points=len(out),
        CELLS=features.shape[1],
        FEATURES=features.shape[2],
        BACKWARD=backward,
    )


class Interpolation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, lookups: dict[str, Tensor]) -> Tensor:
        ctx.shape, ctx.lookups = features.shape, lookups
        out = features.new_zeros(len(lookups["masks_ptr"]), features.shape[2])
        launch(features, out, lookups, backward=False)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        grad_features = grad.new_zeros(ctx.shape)
        launch(grad_features, grad.contiguous(), ctx.lookups, backward=True)
        return grad_features, None
