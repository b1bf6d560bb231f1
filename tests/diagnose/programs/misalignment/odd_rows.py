"""Sum rows with a Triton kernel that was promised aligned rows."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def sum_rows(out_ptr, x_ptr, x_row_stride, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    start = tl.multiple_of(row * x_row_stride, 16)
    tl.store(out_ptr + row, tl.sum(tl.load(x_ptr + start + tl.arange(0, BLOCK))))


labelled = torch.ones(64, 1025, device="cuda")  # the last column is the label
features = labelled[:, :-1]
if "--mended" in sys.argv:
    features = features.clone()
totals = torch.empty(64, device="cuda")
sum_rows[(64,)](totals, features, features.stride(0), BLOCK=1024)
print(totals.mean().item())
