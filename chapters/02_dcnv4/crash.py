"""One forward and one backward pass of DCNv4's kernels, sized as in the bug report."""

import argparse

import fix
import torch
from DCNv4 import ext

GROUPS, GROUP_WIDTH, SIDE = 16, 12, 64
CHANNELS = GROUPS * GROUP_WIDTH
# Kernel size, stride, padding and dilation, each as (height, width). Then the groups,
# their width, the offsets' scale, and the most images that one launch may take.
OPTIONS = (3, 3, 1, 1, 1, 1, 1, 1, GROUPS, GROUP_WIDTH, 1.0, 256)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("batch", type=int)
parser.add_argument("row", type=int, help="the length of a row of offset_mask")
parser.add_argument("--d-stride", type=int, default=1)
parser.add_argument("--checked", action="store_true", help="use the fix's check")
parser.add_argument("--widened", action="store_true", help="use the fix's layer")
args = parser.parse_args()

value = torch.randn(args.batch, SIDE, SIDE, CHANNELS, device="cuda")
if args.widened:
    offset_mask = fix.offset_mask_layer(CHANNELS, GROUPS).cuda()(value).detach()
else:
    offset_mask = torch.randn(args.batch, SIDE, SIDE, args.row, device="cuda")
if args.checked:
    fix.check_row(offset_mask, GROUPS)

# After OPTIONS: remove_center, d_stride, the threads in a thread block, and softmax.
out = ext.dcnv4_forward(value, offset_mask, *OPTIONS, 0, 4, 384, False)
torch.cuda.synchronize()
print("forward finished")

grad, threads = torch.ones_like(out), CHANNELS // args.d_stride
ext.dcnv4_backward(value, offset_mask, *OPTIONS, grad, 0, args.d_stride, threads, False)
torch.cuda.synchronize()
print("backward finished")
