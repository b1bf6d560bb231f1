"""The backward kernel takes the expanded gradient of a sum for contiguous and reads past it."""

import sys
from pathlib import Path

import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import native

kernels = native.extension()


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return kernels.swish_forward(x)

    @staticmethod
    def backward(ctx, grad_output):
        (x,) = ctx.saved_tensors
        return kernels.swish_backward(grad_output, x)


torch.manual_seed(0)
first, second = nn.Linear(12, 48).to("cuda"), nn.Linear(48, 20).to("cuda")
optimizer = torch.optim.SGD([*first.parameters(), *second.parameters()], lr=1e-3)
for step in range(3):
    samples = torch.randn(40, 12, device="cuda")
    hidden = Swish.apply(first(samples))
    energies = Swish.apply(second(hidden))
    loss = energies.sum() / len(samples)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
