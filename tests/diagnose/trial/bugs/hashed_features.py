"""Hashes are not reduced to the number of buckets, so a Triton lookup reads far past the table."""

import zlib

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def lookup_rows(table_ptr, ids_ptr, out_ptr, WIDTH: tl.constexpr):
    item = tl.program_id(0)
    columns = tl.arange(0, WIDTH)
    row = tl.load(ids_ptr + item)
    tl.store(out_ptr + item * WIDTH + columns, tl.load(table_ptr + row * WIDTH + columns))


class HashEmbedding(nn.Module):
    def __init__(self, buckets, width):
        super().__init__()
        self.register_buffer("vectors", torch.randn(buckets, width))

    def forward(self, ids):
        out = self.vectors.new_empty(len(ids), self.vectors.shape[1])
        lookup_rows[(len(ids),)](self.vectors, ids, out, WIDTH=out.shape[1])
        return out


def encode(words):
    return torch.tensor([zlib.adler32(word.encode()) for word in words], device="cuda")


torch.manual_seed(0)
model = nn.Sequential(HashEmbedding(5000, 32), nn.Linear(32, 1)).to("cuda").eval()
queries = ["red shoes", "garden hose", "usb cable", "winter coat", "tea", "desk lamp"]
with torch.no_grad():
    print(model(encode(queries)).sigmoid().flatten().tolist())
