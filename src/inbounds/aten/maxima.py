"""The backward pass of max pooling whose windows do not overlap. No two gradients then meet."""

import math

import triton.language as tl
from torch import Tensor

from inbounds.kernels.indexing import cdiv
from inbounds.runtime import checks
from inbounds.runtime.launch import kernel, launch
from inbounds.runtime.plans.cache import PlanCache

BLOCK_SIZE = 512


def put_at_maxima(grad: Tensor, input: Tensor, indices: Tensor, axes: int) -> Tensor:
    """The contiguous gradient of `input`, whose last `axes` were pooled."""
    return _PUT((grad, input, indices), (axes,))[0]


def _put(grad: Tensor, input: Tensor, indices: Tensor, axes: int) -> tuple[Tensor]:
    checks.floating("grad_output", grad)
    checks.same_device(grad_output=grad, input=input, indices=indices)
    checks.indices(indices=indices)
    expected = (*input.shape[:-axes], *grad.shape[-axes:])
    checks.shape("grad_output", grad, expected, "only the pooled axes differ from the input's")
    checks.shape("indices", indices, grad.shape, "that is the output's shape")

    out = grad.new_empty(input.shape).zero_()
    launch(
        put_at_maxima_kernel,
        cdiv(grad.numel(), BLOCK_SIZE),
        any_alignment=("grad_ptr", "indices_ptr"),
        out_ptr=out,
        grad_ptr=grad.contiguous(),
        indices_ptr=indices.contiguous(),
        total=grad.numel(),
        windows=math.prod(grad.shape[-axes:]),
        pixels=math.prod(input.shape[-axes:]),
        INDEX=tl.uint32 if grad.numel() < 2**31 else tl.int64,
        BLOCK_SIZE=BLOCK_SIZE,
    )
    return (out,)


_PUT = PlanCache(_put, ("grad_output", "input", "indices"))


@kernel
def put_at_maxima_kernel(
    out_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    total: tl.int64,
    windows: tl.int64,
    pixels: tl.int64,
    INDEX: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """A plane has `windows` gradients, for its `pixels`."""
    entry = tl.program_id(0).to(INDEX) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE).to(INDEX)
    mask = entry < total.to(INDEX)
    pixel = tl.load(indices_ptr + entry, mask, other=-1)
    plane = (entry // windows.to(INDEX)).to(tl.int64)
    grad = tl.load(grad_ptr + entry, mask)
    tl.store(out_ptr + plane * pixels + pixel, grad, (pixel >= 0) & (pixel < pixels))
