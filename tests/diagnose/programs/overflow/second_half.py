"""Read values from a cache that holds its keys first, so that a wrapped offset finds a key."""

import sys

import torch
import triton
import triton.language as tl

PAGES, PAGE_SIZE = 2_200, 2**20


@triton.jit
def gather_pages(out_ptr, values_ptr, table_ptr, page_stride, BLOCK: tl.constexpr):
    slot = tl.program_id(0)
    start = tl.load(table_ptr + slot) * page_stride
    at = tl.arange(0, BLOCK)
    tl.store(out_ptr + slot * BLOCK + at, tl.load(values_ptr + start + at))


keys, values = torch.zeros(2, PAGES, PAGE_SIZE, dtype=torch.int8, device="cuda")
values += 1
dtype = torch.int64 if "--mended" in sys.argv else torch.int32
page_table = torch.tensor([3, 2_100], dtype=dtype, device="cuda")
found = torch.zeros(2, 128, dtype=torch.int8, device="cuda")
gather_pages[(2,)](found, values, page_table, values.stride(0), BLOCK=128)
print(found[:, 0].tolist())
