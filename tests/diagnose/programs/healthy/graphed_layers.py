"""Graph two layers that share a pool, and train them among ordinary calls."""

import torch
from torch import nn

torch.manual_seed(0)
first, second = nn.Linear(32, 64).cuda(), nn.Linear(64, 4).cuda()
optimizer = torch.optim.SGD([*first.parameters(), *second.parameters()], lr=0.01)
examples = (torch.randn(16, 32).cuda(),), (torch.randn(16, 64).cuda().requires_grad_(),)
first, second = torch.cuda.make_graphed_callables((first, second), examples)
del examples

for _ in range(4):
    optimizer.zero_grad()
    loss = second(first(torch.randn(16, 32, device="cuda")).relu()).square().mean()
    loss.backward()
    optimizer.step()
    print(loss.item())
