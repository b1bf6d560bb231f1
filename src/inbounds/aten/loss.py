"""`nll_loss`, and so `cross_entropy`, on images and volumes: the mean or the sum.

Only the forward pass drifts. Here each block of pixels writes its own sum, and one program adds
those up.
"""

import torch
import triton.language as tl
from torch import Tensor

from inbounds.kernels.floats import accumulator
from inbounds.kernels.indexing import cdiv, divmod32
from inbounds.runtime.dtypes import FLOATS, accumulation_dtype
from inbounds.runtime.launch import kernel, launch
from inbounds.runtime.plans.cache import PlanCache

NONE, MEAN, SUM = range(3)  # PyTorch's reductions
BLOCK_SIZE = 1024


def is_reduced(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> bool:
    return reduction != NONE


def nll_loss2d_forward(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, ...]:
    """The loss, and the sum of the pixels' weights."""
    if not _fits_the_kernel(input, target, weight):
        # The original says what is wrong. If nothing is, there are no pixels.
        torch.ops.aten.nll_loss2d_forward(input, target, weight, NONE, ignore_index)
        return input.new_full((), torch.nan if reduction == MEAN else 0), input.new_zeros(())
    return _REDUCE((input, target, weight), (reduction, ignore_index))


def _fits_the_kernel(input: Tensor, target: Tensor, weight: Tensor | None) -> bool:
    if input.dim() != 4 or input.dtype not in FLOATS or target.dtype != torch.int64:
        return False
    batch, classes, height, width = input.shape
    if weight is not None:
        expected = (classes, input.dtype, input.device)
        if (weight.numel(), weight.dtype, weight.device) != expected:
            return False
    is_beside = target.shape == (batch, height, width) and target.device == input.device
    return is_beside and target.numel() > 0


def _reduce(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    input = input.flatten(2)
    batch, classes, pixels = input.shape
    blocks = batch * cdiv(pixels, BLOCK_SIZE)
    sums = input.new_empty((2, blocks), dtype=accumulation_dtype(input.dtype))
    launch(
        block_losses_kernel,
        blocks,
        asserts=True,
        any_alignment=("input_ptr", "target_ptr", "weight_ptr"),
        sums_ptr=sums,
        input_ptr=input,
        target_ptr=target.contiguous(),
        weight_ptr=None if weight is None else weight.contiguous(),
        input_batch_stride=input.stride(0),
        input_class_stride=input.stride(1),
        input_pixel_stride=input.stride(2),
        classes=classes,
        pixels=pixels,
        ignore_index=ignore_index,
        FLOAT=accumulator(input.dtype),
        BLOCK_SIZE=BLOCK_SIZE,
    )
    loss, total_weight = input.new_empty(()), input.new_empty(())
    launch(
        total_loss_kernel,
        1,
        loss_ptr=loss,
        total_weight_ptr=total_weight,
        sums_ptr=sums,
        blocks=blocks,
        IS_MEAN=reduction == MEAN,
        BLOCK_SIZE=BLOCK_SIZE,
    )
    return loss, total_weight


_REDUCE = PlanCache(_reduce, ("input", "target", "weight"))


@kernel
def block_losses_kernel(
    sums_ptr: tl.tensor,
    input_ptr: tl.tensor,
    target_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    input_batch_stride: tl.int64,
    input_class_stride: tl.int64,
    input_pixel_stride: tl.int64,
    classes: tl.int64,
    pixels: tl.int64,
    ignore_index: tl.int64,
    FLOAT: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    image, block = divmod32(tl.program_id(0), tl.cdiv(pixels, BLOCK_SIZE))
    pixel = block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    label = tl.load(target_ptr + image * pixels + pixel, pixel < pixels, other=0)
    counts = (pixel < pixels) & (label != ignore_index)
    is_class = (label >= 0) & (label < classes)
    tl.device_assert(
        is_class | ~counts, "nll_loss: a label is out of bounds: t >= 0 && t < n_classes"
    )
    counts &= is_class

    input_ptr += image * input_batch_stride + pixel * input_pixel_stride
    score = tl.load(input_ptr + label * input_class_stride, counts, other=0.0).to(FLOAT)
    if weight_ptr is None:
        weight = counts.to(FLOAT)
    else:
        weight = tl.load(weight_ptr + label, counts, other=0.0).to(FLOAT)
    tl.store(sums_ptr + tl.program_id(0), tl.sum(0.0 - score * weight))
    tl.store(sums_ptr + tl.num_programs(0) + tl.program_id(0), tl.sum(weight))


@kernel
def total_loss_kernel(
    loss_ptr: tl.tensor,
    total_weight_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    blocks: tl.int64,
    IS_MEAN: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    losses, weights = tl.zeros((BLOCK_SIZE,), tl.float64), tl.zeros((BLOCK_SIZE,), tl.float64)
    for start in range(0, blocks, BLOCK_SIZE):
        block = start + tl.arange(0, BLOCK_SIZE)
        losses += tl.load(sums_ptr + block, block < blocks, other=0.0).to(tl.float64)
        weights += tl.load(sums_ptr + blocks + block, block < blocks, other=0.0).to(tl.float64)
    loss, total_weight = tl.sum(losses), tl.sum(weights)
    if IS_MEAN:
        loss /= total_weight
    tl.store(loss_ptr, loss.to(sums_ptr.dtype.element_ty))
    tl.store(total_weight_ptr, total_weight.to(sums_ptr.dtype.element_ty))
