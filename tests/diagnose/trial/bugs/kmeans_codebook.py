"""A seeded run does not repeat: a Triton kernel sums each cluster's points with float atomics."""

import torch
import triton
import triton.language as tl


@triton.jit
def accumulate(points_ptr, owner_ptr, sums_ptr, n, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.arange(0, WIDTH)[None, :]
    live = rows < n
    owner = tl.load(owner_ptr + rows, mask=live, other=0)
    values = tl.load(points_ptr + rows[:, None] * WIDTH + columns, mask=live[:, None], other=0.0)
    tl.atomic_add(sums_ptr + owner[:, None] * WIDTH + columns, values, mask=live[:, None])


def refine(codebook, points):
    nearest = (codebook.square().sum(1) - 2 * points @ codebook.T).argmin(1)
    totals = torch.zeros_like(codebook)
    grid = (triton.cdiv(len(points), 32),)
    accumulate[grid](points, nearest, totals, len(points), WIDTH=points.shape[1], BLOCK=32)
    counts = torch.bincount(nearest, minlength=len(codebook))
    return totals / counts.clamp(min=1).unsqueeze(1)


torch.manual_seed(0)
points = torch.randn(50_001, 16, device="cuda")
codebook = points[:24].clone()
for _ in range(3):
    codebook = refine(codebook, points)
print("checksum", codebook.double().sum().item().hex())
