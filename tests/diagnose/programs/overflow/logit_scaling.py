"""Apply a temperature to the logits of a long batch, in place, with Triton."""

import sys

import torch
import triton
import triton.language as tl

TOKENS, VOCABULARY = 17_000, 131_072


@triton.jit
def scale_rows(logits_ptr, row_stride, factor, WIDE: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    if WIDE:
        row = row.to(tl.int64)
    at = logits_ptr + row * row_stride + tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    tl.store(at, tl.load(at) * factor)


weights = torch.zeros(2**32, dtype=torch.uint8, device="cuda")  # stands in for a model
logits = torch.ones(TOKENS, VOCABULARY, dtype=torch.bfloat16, device="cuda")
grid = (TOKENS, VOCABULARY // 4096)
scale_rows[grid](logits, logits.stride(0), 0.5, WIDE="--mended" in sys.argv, BLOCK=4096)
print(logits[-1, 0].item())
