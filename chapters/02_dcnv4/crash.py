"""A forward and backward pass of the real DCNv4 kernels, launched as in the report.

Usage: crash.py BATCH ROW [D_STRIDE] [checked]
"""

import sys

import torch
from DCNv4 import ext

GROUPS, GROUP_WIDTH, TAPS, SIDE = 16, 12, 9, 64
# Kernel size, stride, padding and dilation as (height, width); then offset_scale, im2col_step.
OPTIONS = (3, 3, 1, 1, 1, 1, 1, 1, GROUPS, GROUP_WIDTH, 1.0, 256)


def check_row(offset_mask: torch.Tensor) -> None:
    """The comparison that upstream lacks."""
    if offset_mask.shape[3] < GROUPS * TAPS * 3:
        raise ValueError(f"offset_mask rows hold {offset_mask.shape[3]}, need {GROUPS * TAPS * 3}")


def main(batch: int, row: int, d_stride: int = 1, checked: bool = False) -> None:
    value = torch.randn(batch, SIDE, SIDE, GROUPS * GROUP_WIDTH, device="cuda")
    offset_mask = torch.randn(batch, SIDE, SIDE, row, device="cuda")
    if checked:
        check_row(offset_mask)
    out = ext.dcnv4_forward(value, offset_mask, *OPTIONS, 0, 4, 384, False)
    torch.cuda.synchronize()
    print("forward passed")
    threads = GROUPS * GROUP_WIDTH // d_stride
    grad = torch.ones_like(out)
    ext.dcnv4_backward(value, offset_mask, *OPTIONS, grad, 0, d_stride, threads, False)
    torch.cuda.synchronize()
    print("backward passed")


if __name__ == "__main__":
    main(*(int(word) for word in sys.argv[1:4]), checked="checked" in sys.argv)
