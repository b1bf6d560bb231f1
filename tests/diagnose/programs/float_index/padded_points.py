"""Look up each point's scene with Triton. A point is its scene's number and three coordinates."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def scene_codes(out_ptr, codes_ptr, points_ptr, WIDTH: tl.constexpr):
    point = tl.program_id(0)
    scene = tl.load(points_ptr + 4 * point).to(tl.int32)
    at = tl.arange(0, WIDTH)
    tl.store(out_ptr + point * WIDTH + at, tl.load(codes_ptr + scene * WIDTH + at))


torch.manual_seed(0)
codes = torch.randn(3, 32, device="cuda")
real = torch.cat([torch.randint(3, (20, 1)), torch.rand(20, 3)], 1)
padding = 0 if "--mended" in sys.argv else -1
points = torch.nn.functional.pad(real, (0, 0, 0, 4), value=padding).cuda()
found = torch.empty(len(points), 32, device="cuda")
scene_codes[(len(points),)](found, codes, points, WIDTH=32)
print(found[:20].mean().item())
