"""A Triton activation whose grid is rounded down, so that it skips the last elements."""

import sys

import torch
import triton
import triton.language as tl

BLOCK = 256


@triton.jit
def square(out_ptr, x_ptr, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < count)
    tl.store(out_ptr + at, x * x, mask=at < count)


torch.manual_seed(0)
hidden = torch.randn(10, 100, device="cuda")
activated = torch.empty_like(hidden)
programs = triton.cdiv(hidden.numel(), BLOCK) if "--mended" in sys.argv else hidden.numel() // BLOCK
square[(programs,)](activated, hidden, hidden.numel(), BLOCK=BLOCK)
print(activated.mean().item())
