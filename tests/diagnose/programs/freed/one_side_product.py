"""Start one product on a side stream, drop its input, and go on."""

import sys

import torch

torch.manual_seed(0)
side = torch.cuda.Stream()
matrix = torch.randn(1024, 1024, device="cuda")
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    product = matrix @ matrix
if "--mended" in sys.argv:
    torch.cuda.current_stream().wait_stream(side)
del matrix
counts = torch.zeros(1024, 1024, device="cuda")
torch.cuda.synchronize()
print(product.norm().item(), counts.sum().item())
