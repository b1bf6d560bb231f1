"""Gather the pages of a key-value cache with Triton, through a table of page numbers."""

import sys

import torch
import triton
import triton.language as tl

PAGES, PAGE_SIZE = 2_200, 2**20


@triton.jit
def gather_pages(out_ptr, cache_ptr, table_ptr, page_stride, BLOCK: tl.constexpr):
    slot = tl.program_id(0)
    page = tl.load(table_ptr + slot)
    at = tl.arange(0, BLOCK)
    tl.store(out_ptr + slot * BLOCK + at, tl.load(cache_ptr + page * page_stride + at))


cache = torch.ones(PAGES, PAGE_SIZE, dtype=torch.float16, device="cuda")
dtype = torch.int64 if "--mended" in sys.argv else torch.int32
for newest in (100, 1_000, 2_100):
    page_table = torch.arange(newest - 8, newest, dtype=dtype, device="cuda")
    keys = torch.empty(8, 128, dtype=torch.float16, device="cuda")
    gather_pages[(8,)](keys, cache, page_table, cache.stride(0), BLOCK=128)
    print(newest, keys.float().mean().item())
