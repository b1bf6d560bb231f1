"""Upload each batch on a side stream, and use it on the default one."""

import sys

import torch

torch.manual_seed(0)
upload = torch.cuda.Stream()
total = torch.zeros((), device="cuda")
for host in torch.rand(8, 256, 256).pin_memory():
    with torch.cuda.stream(upload):
        batch = host.to("cuda", non_blocking=True)
    if "--mended" in sys.argv:
        torch.cuda.current_stream().wait_stream(upload)
    batch.record_stream(torch.cuda.current_stream())
    total += batch.mean()
print(total.item())
