"""Touch one float at an index of a 1000-float tensor. Usage: planted.py INDEX read|write"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def touch(tensor, out, index, WRITE: tl.constexpr):
    if WRITE:
        tl.store(tensor + index, 1.0)
    else:
        tl.store(out, tl.load(tensor + index))


before, tensor, after = (torch.zeros(1000, device="cuda") for _ in range(3))
touch[(1,)](tensor, after, int(sys.argv[1]), sys.argv[2] == "write")
torch.cuda.synchronize()
