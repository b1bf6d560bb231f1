"""Checks that every box belongs to an image of the batch, in one launch."""

import triton.language as tl
from torch import Tensor

from inbounds.kernels.indexing import cdiv
from inbounds.runtime.launch import kernel, launch
from inbounds.runtime.plans.cache import PlanCache

BLOCK_SIZE = 128


def check_boxes(rois: Tensor, input: Tensor) -> None:
    """A bad box is a device-side assert, as a bad index is in PyTorch."""
    _CHECK((rois, input), ())


def _check(rois: Tensor, input: Tensor) -> tuple[None]:
    launch(
        check_boxes_kernel,
        cdiv(rois.shape[0], BLOCK_SIZE),
        asserts=True,
        any_alignment=("rois_ptr",),
        rois_ptr=rois,
        rois_row_stride=rois.stride(0),
        boxes=rois.shape[0],
        batch=input.shape[0],
        BLOCK_SIZE=BLOCK_SIZE,
    )
    return (None,)


_CHECK = PlanCache(_check, ("rois", "input"))


@kernel
def check_boxes_kernel(
    rois_ptr: tl.tensor,
    rois_row_stride: tl.int64,
    boxes: tl.int64,
    batch: tl.int64,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    box = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    image = tl.load(rois_ptr + tl.minimum(box, boxes - 1) * rois_row_stride).to(tl.float32)
    tl.device_assert(
        (image > -1) & (image < batch.to(tl.float32)),
        "a box's first column is out of bounds: it must be an image of the batch",
    )
