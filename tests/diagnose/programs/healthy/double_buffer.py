"""Upload into two buffers in turn, with events in both directions and no `record_stream`."""

import torch

torch.manual_seed(0)
upload, compute = torch.cuda.Stream(), torch.cuda.current_stream()
buffers = [torch.empty(128, 128, device="cuda") for _ in range(2)]
used = [compute.record_event() for _ in buffers]
total = torch.zeros((), device="cuda")
for step, host in enumerate(torch.rand(10, 128, 128).pin_memory()):
    with torch.cuda.stream(upload):
        upload.wait_event(used[step % 2])
        buffers[step % 2].copy_(host, non_blocking=True)
    compute.wait_stream(upload)
    total += buffers[step % 2].square().mean()
    used[step % 2] = compute.record_event()
print(total.item())
