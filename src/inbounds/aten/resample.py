"""The backward pass of `interpolate`: linear and bicubic, with and without antialiasing.

The weights are a product of one for each axis, so the axes are undone one at a time.
"""

import functools
from collections.abc import Sequence

import triton.language as tl
from torch import Tensor

from inbounds.aten.axes import Rule, make_axis, position_of, reach_of, smooth_weight
from inbounds.aten.formats import is_channels_last
from inbounds.aten.gather import Mapping, gather_along
from inbounds.kernels.floats import accumulator, float_bits
from inbounds.kernels.indexing import cdiv
from inbounds.runtime import checks
from inbounds.runtime.dtypes import accumulation_dtype
from inbounds.runtime.launch import kernel, launch
from inbounds.runtime.plans.cache import PlanCache

TOTALS_BLOCK = 128


def _backward(
    kind: str,
    grad: Tensor,
    output_size: Sequence[int],
    input_size: Sequence[int],
    align_corners: bool,
    *scales: float | None,
) -> Tensor:
    checks.shape("grad_output", grad, (*input_size[:2], *output_size), "that is the output's shape")
    if grad.numel() == 0 or 0 in input_size:
        return grad.new_zeros(input_size)
    input = grad.as_strided(input_size, (0,) * len(input_size))  # only for its shape

    channels_last = is_channels_last(grad)
    (result,) = _AXIS_BY_AXIS((grad, input), (kind, align_corners, scales, channels_last))
    if not channels_last:
        return result
    keeps_format = "linear" in kind  # as in PyTorch
    return result.movedim(-1, 1) if keeps_format else result.movedim(-1, 1).contiguous()


linear_backward = functools.partial(_backward, "linear")
cubic_backward = functools.partial(_backward, "cubic")
smooth_linear_backward = functools.partial(_backward, "smooth linear")
smooth_cubic_backward = functools.partial(_backward, "smooth cubic")


def _axis_by_axis(
    grad: Tensor,
    input: Tensor,
    kind: str,
    align_corners: bool,
    scales: tuple[float | None, ...],
    channels_last: bool,
) -> tuple[Tensor]:
    checks.floating("grad_output", grad)
    axes = range(2, grad.dim())
    if channels_last:
        grad, input, axes = grad.movedim(1, -1), input.movedim(1, -1), range(1, grad.dim() - 1)
    if grad.shape == input.shape:  # PyTorch then copies, whatever the scales
        return (grad.clone(),)

    given = {axis: scale for axis, scale in zip(axes, scales, strict=False) if not align_corners}
    changed = [a for a in axes if grad.shape[a] != input.shape[a] or given.get(a) not in (None, 1)]
    # What lies between two passes is kept small: axes that shrink go first.
    order = [axis for axis in changed if grad.shape[axis] > input.shape[axis]]
    order += [axis for axis in reversed(changed) if axis not in order]

    dtype = grad.dtype
    for axis in order:
        shape = (*grad.shape[:axis], input.shape[axis], *grad.shape[axis + 1 :])
        out = grad.new_empty(shape, dtype=dtype if axis == order[-1] else accumulation_dtype(dtype))
        mapping = _mapping(kind, align_corners, given.get(axis))
        totals = _totals(grad, shape[axis], grad.shape[axis], mapping) if "smooth" in kind else None
        gather_along(out, grad, axis, [mapping], totals=totals)
        grad = out
    return (grad,)


_AXIS_BY_AXIS = PlanCache(_axis_by_axis, ("grad_output", "input"))


def _mapping(kind: str, align_corners: bool, scale: float | None) -> Mapping:
    if scale is None or scale <= 0:
        return Mapping(Rule(kind, align_corners))
    return Mapping(Rule(kind, has_scale=True), float_bits(1 / scale))


def _totals(like: Tensor, length: int, out_length: int, mapping: Mapping) -> Tensor:
    """An antialiased output divides its weights by their sum."""
    totals = like.new_empty(out_length, dtype=accumulation_dtype(like.dtype))
    launch(
        filter_totals_kernel,
        cdiv(out_length, TOTALS_BLOCK),
        totals_ptr=totals,
        length=length,
        out_length=out_length,
        parameter=mapping.parameter,
        RULE=mapping.rule,
        FLOAT=accumulator(like.dtype),
        BLOCK_SIZE=TOTALS_BLOCK,
    )
    return totals


@kernel
def filter_totals_kernel(
    totals_ptr: tl.tensor,
    length: tl.int64,
    out_length: tl.int64,
    parameter: tl.int64,
    RULE: tl.constexpr,
    FLOAT: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    axis = make_axis(length, out_length, parameter, RULE, tl.int64, FLOAT)
    output = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    position, reach = position_of(output, axis, RULE), reach_of(axis, RULE)
    first = tl.maximum(position - reach, 0.0).to(tl.int64)

    total = tl.zeros((BLOCK_SIZE,), FLOAT)
    for step in range(tl.minimum((2 * reach).to(tl.int64) + 2, axis.length)):
        weight, is_tap = smooth_weight(first + step, position, axis, RULE)
        total += tl.where(is_tap & (first + step < axis.length), weight, 0.0)
    tl.store(totals_ptr + output, tl.where(total == 0, 1.0, total), output < out_length)
