"""The backward pass of resizing, pooling and padding, as a gather.

PyTorch has each output add to the inputs that it was made from, in whatever order the threads
arrive. Here each input looks up those outputs (see `axes`), and adds them in a fixed order.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from inbounds.aten.axes import ABSENT, Rule, candidates, make_axis, tap
from inbounds.aten.formats import is_channels_last
from inbounds.kernels.floats import accumulator
from inbounds.kernels.indexing import cdiv
from inbounds.runtime import checks
from inbounds.runtime.launch import kernel, launch
from inbounds.runtime.plans.cache import PlanCache

PLANES = 4  # that a thread does together, since they have the same weights


class Mapping(NamedTuple):
    """How one axis was mapped."""

    rule: Rule
    parameter: int = 0


def gather_gradient(
    grad: Tensor,
    input: Tensor,
    mappings: Sequence[Mapping],
    *,
    indices: Tensor | None = None,
    divisor: int | None = None,
) -> Tensor:
    """The gradient of `input`, whose last axes were mapped. It is channels-last if `grad` is.

    Args:
        grad: the output's gradient.
        input: only its shape is used.
        mappings: for each of the last one, two or three axes.
        indices: for max pooling, the flat position of the input that each output took.
        divisor: if given, each weight is one over this.
    """
    if not _has_work(grad, input, len(mappings)):
        return grad.new_zeros(input.shape)
    channels_last = grad.dim() == len(mappings) + 2 and is_channels_last(grad)
    (result,) = _ALL_AXES((grad, input, indices), (tuple(mappings), divisor, channels_last))
    return result.movedim(-1, 1) if channels_last else result


def _has_work(grad: Tensor, input: Tensor, axes: int) -> bool:
    """Whether either has any elements. Raises if they do not belong together."""
    if grad.shape[:-axes] != input.shape[:-axes] or grad.dim() <= axes:
        raise checks.ArgumentError(
            f"`grad_output` has shape {tuple(grad.shape)} and the input {tuple(input.shape)}, but "
            f"only their last {axes} axes may differ."
        )
    return grad.numel() > 0 and input.numel() > 0


def _all_axes(
    grad: Tensor,
    input: Tensor,
    indices: Tensor | None,
    mappings: tuple[Mapping, ...],
    divisor: int | None,
    channels_last: bool,
) -> tuple[Tensor]:
    checks.floating("grad_output", grad)
    checks.same_device(grad_output=grad, input=input, indices=indices)
    if indices is not None:
        checks.indices(indices=indices)
        checks.shape("indices", indices, grad.shape, "that is the output's shape")
    if channels_last:
        grad, input = grad.movedim(1, -1), input.movedim(1, -1)
        indices = None if indices is None else indices.movedim(1, -1)
    out = grad.new_empty(input.shape)
    first_axis = 1 if channels_last else grad.dim() - len(mappings)
    gather_along(out, grad, first_axis, mappings, indices=indices, divisor=divisor)
    return (out,)


_ALL_AXES = PlanCache(_all_axes, ("grad_output", "input", "indices"))


def gather_along(
    out: Tensor,
    grad: Tensor,
    first_axis: int,
    mappings: Sequence[Mapping],
    *,
    indices: Tensor | None = None,
    totals: Tensor | None = None,
    divisor: int | None = None,
) -> None:
    """Fill the contiguous `out`, which differs from `grad` in a few neighbouring axes.

    `totals` is for a single axis: each of its outputs' weights are divided by it.
    """
    end = first_axis + len(mappings)
    outer, inner = math.prod(out.shape[:first_axis]), math.prod(out.shape[end:])
    lengths, out_lengths = out.shape[first_axis:end], grad.shape[first_axis:end]
    axes = list(zip(mappings, lengths, out_lengths, strict=True))
    axes = [(Mapping(ABSENT), 1, 1)] * (3 - len(axes)) + axes

    arguments: dict[str, Any] = {}
    largest = out.numel() + grad.numel()
    for name, ((rule, parameter), length, out_length) in zip("zyx", axes, strict=True):
        arguments[name.upper()] = rule
        arguments[f"{name}_length"] = length
        arguments[f"{name}_out_length"] = out_length
        arguments[f"{name}_parameter"] = parameter
        if rule.kind == "adaptive":
            largest += length * out_length

    planes = PLANES if outer >= PLANES else 1
    block_size = 512 // planes
    launch(
        gather_gradient_kernel,
        cdiv(cdiv(outer, planes) * math.prod(lengths) * inner, block_size),
        any_alignment=("out_ptr", "grad_ptr", "indices_ptr"),
        out_ptr=out,
        grad_ptr=grad.contiguous(),
        indices_ptr=None if indices is None else indices.contiguous(),
        totals_ptr=totals,
        outer=outer,
        inner=inner,
        **arguments,
        DIVISOR=divisor,
        HAS_INNER=end < out.dim(),
        PLANES=planes,
        INDEX=tl.int32 if largest < 2**30 else tl.int64,
        FLOAT=accumulator(out.dtype),
        BLOCK_SIZE=block_size,
    )


@triton.jit
def _peel(index: tl.tensor, length: tl.tensor, IS_THERE: tl.constexpr) -> tl.tuple:
    """divmod, which costs nothing for an axis that is not there."""
    rest, coordinate = index, tl.zeros_like(index)
    if IS_THERE:
        rest = index // length
        coordinate = index - rest * length
    return rest, coordinate


@kernel
def gather_gradient_kernel(
    out_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    outer: tl.int64,
    inner: tl.int64,
    z_length: tl.int64,
    z_out_length: tl.int64,
    z_parameter: tl.int64,
    y_length: tl.int64,
    y_out_length: tl.int64,
    y_parameter: tl.int64,
    x_length: tl.int64,
    x_out_length: tl.int64,
    x_parameter: tl.int64,
    Z: tl.constexpr,
    Y: tl.constexpr,
    X: tl.constexpr,
    DIVISOR: tl.constexpr,
    HAS_INNER: tl.constexpr,
    PLANES: tl.constexpr,
    INDEX: tl.constexpr,
    FLOAT: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Both tensors are (outer, z, y, x, inner). A thread has one place in each of a few planes."""
    z_axis = make_axis(z_length, z_out_length, z_parameter, Z, INDEX, FLOAT)
    y_axis = make_axis(y_length, y_out_length, y_parameter, Y, INDEX, FLOAT)
    x_axis = make_axis(x_length, x_out_length, x_parameter, X, INDEX, FLOAT)
    lanes = inner.to(INDEX) if HAS_INNER else 1
    plane_size = z_axis.length * y_axis.length * x_axis.length * lanes
    grad_plane_size = z_axis.out_length * y_axis.out_length * x_axis.out_length * lanes

    thread = tl.program_id(0).to(INDEX) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    rest, lane = _peel(thread, lanes, HAS_INNER)
    rest, x = _peel(rest, x_axis.length, True)
    rest, y = _peel(rest, y_axis.length, Y.kind != "absent")
    rest, z = _peel(rest, z_axis.length, Z.kind != "absent")
    first_plane, pixel = rest * PLANES, (z * y_axis.length + y) * x_axis.length + x
    planes_left = outer.to(INDEX) - first_plane

    z_first, z_count = candidates(z, z_axis, Z)
    y_first, y_count = candidates(y, y_axis, Y)
    x_first, x_count = candidates(x, x_axis, X)
    z_steps = 1 if Z.kind == "absent" else tl.max(z_count)
    y_steps = 1 if Y.kind == "absent" else tl.max(y_count)
    x_steps = tl.max(x_count)

    sums = (tl.zeros((BLOCK_SIZE,), FLOAT),) * PLANES
    for z_step in range(z_steps):
        out_z, z_weight, z_is_tap = tap(z, z_first + z_step, z_axis, Z)
        for y_step in range(y_steps):
            out_y, y_weight, y_is_tap = tap(y, y_first + y_step, y_axis, Y)
            line = (out_z * y_axis.out_length + out_y) * x_axis.out_length
            has_line = z_is_tap & y_is_tap & (z_step < z_count) & (y_step < y_count)
            for x_step in range(x_steps):
                out_x, x_weight, x_is_tap = tap(x, x_first + x_step, x_axis, X)
                is_tap = has_line & x_is_tap & (x_step < x_count)
                weight = z_weight * y_weight * x_weight
                if totals_ptr is not None:
                    weight /= tl.load(totals_ptr + out_x, is_tap, other=1.0)
                if DIVISOR is not None:
                    weight = tl.full((BLOCK_SIZE,), 1.0 / DIVISOR, FLOAT)
                weight = tl.where(is_tap, weight, 0.0)

                first_offset = first_plane * grad_plane_size + (line + out_x) * lanes + lane
                new_sums: tl.tuple = ()
                for plane in tl.static_range(PLANES):
                    offset = first_offset + plane * grad_plane_size
                    mask = is_tap & (plane < planes_left)
                    value = tl.load(grad_ptr + offset, mask, other=0.0).to(FLOAT)
                    if indices_ptr is not None:
                        value = tl.where(tl.load(indices_ptr + offset, mask) == pixel, value, 0.0)
                    new_sums += (tl.fma(weight, value, sums[plane]),)
                sums = new_sums

    out_ptr += first_plane * plane_size + pixel * lanes + lane
    for plane in tl.static_range(PLANES):
        tl.store(out_ptr + plane * plane_size, sums[plane], plane < planes_left)
