"""Train with batches that a thread uploads and normalises on a side stream."""

import queue
import threading

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def prefetched(loader):
    upload, ready = torch.cuda.Stream(), queue.Queue(2)
    mean = torch.tensor([0.5], device="cuda")

    def work():
        for inputs, targets in loader:
            with torch.cuda.stream(upload):
                inputs = inputs.cuda(non_blocking=True).sub_(mean)
                ready.put((inputs, targets.cuda(non_blocking=True), upload.record_event()))
        ready.put(None)

    threading.Thread(target=work, daemon=True).start()
    while item := ready.get():
        *tensors, arrived = item
        torch.cuda.current_stream().wait_event(arrived)
        for tensor in tensors:
            tensor.record_stream(torch.cuda.current_stream())
        yield tensors


torch.manual_seed(0)
data = TensorDataset(torch.rand(96, 32), torch.rand(96, 1))
model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 1)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for inputs, targets in prefetched(DataLoader(data, batch_size=16, pin_memory=True)):
    loss = nn.functional.mse_loss(model(inputs), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(loss.item(), torch.cuda.memory_summary())
