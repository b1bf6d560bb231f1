"""Capture a whole training step in a CUDA graph, after a warm-up on a side stream."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(32, 64), nn.Dropout(0.1), nn.GELU(), nn.Linear(64, 4)).cuda()
optimizer = torch.optim.Adam(model.parameters(), capturable=True)
inputs, targets = torch.randn(16, 32, device="cuda"), torch.randn(16, 4, device="cuda")


def step():
    loss = nn.functional.mse_loss(model(inputs), targets)
    loss.backward()
    optimizer.step()
    return loss


side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    for _ in range(3):
        optimizer.zero_grad()
        step()
torch.cuda.current_stream().wait_stream(side)

graph = torch.cuda.CUDAGraph()
optimizer.zero_grad()
with torch.cuda.graph(graph):
    loss = step()

for _ in range(5):
    inputs.copy_(torch.randn(16, 32))
    graph.replay()
    print(loss.item())
assert optimizer.state[model[0].weight]["step"] == 8
