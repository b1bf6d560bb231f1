"""The same mistake in a kernel of our own, on one-byte elements: it needs 2 GiB."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def row_max(
    table_ptr: tl.tensor, out_ptr: tl.tensor, WIDTH: tl.constexpr, WIDEN: tl.constexpr
) -> None:
    row = tl.program_id(0)  # which copy of the kernel this is, as a 32-bit integer
    if WIDEN:
        row = row.to(tl.int64)
    values = tl.load(table_ptr + row * WIDTH + tl.arange(0, WIDTH))
    tl.store(out_ptr + row, tl.max(values))


rows, widen = int(sys.argv[1]), "--widen" in sys.argv
table = torch.full((rows, 8192), 42, dtype=torch.uint8, device="cuda")
out = table.new_zeros(rows)
row_max[(rows,)](table, out, WIDTH=8192, WIDEN=widen)
print("right" if (out == 42).all() else "wrong")
