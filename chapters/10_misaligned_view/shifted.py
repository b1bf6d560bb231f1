"""Attention on one contiguous query, placed so many elements into a larger tensor."""

import sys

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

shift = int(sys.argv[1])
torch.manual_seed(0)
query, key, value = (torch.randn(1, 2, 96, 64, device="cuda") for _ in range(3))
expected = F.scaled_dot_product_attention(query, key, value)

room = query.new_empty(shift + query.numel())
shifted = room[shift:].view_as(query).copy_(query)
assert shifted.is_contiguous() and shifted.data_ptr() % 256 == 4 * shift

if "--math" in sys.argv:
    with sdpa_kernel(SDPBackend.MATH):
        out = F.scaled_dot_product_attention(shifted, key, value)
else:
    out = F.scaled_dot_product_attention(shifted, key, value)
torch.testing.assert_close(out, expected, rtol=1e-3, atol=1e-4)
