"""A seeded run does not repeat: a ctypes backward kernel sums a gradient with float atomics."""

import sys
from pathlib import Path

import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import native

lib = native.library()


class LeakyUnit(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, slope):
        ctx.save_for_backward(x, slope)
        return torch.where(x < 0, x * slope, x)

    @staticmethod
    def backward(ctx, grad):
        x, slope = ctx.saved_tensors
        grad, grad_slope = grad.contiguous(), torch.zeros_like(slope)
        status = lib.slope_grad(grad.data_ptr(), x.data_ptr(), grad_slope.data_ptr(), *x.shape)
        assert status == 0, status
        return torch.where(x < 0, grad * slope, grad), grad_slope


torch.manual_seed(0)
encoder, decoder = nn.Linear(3, 48).to("cuda"), nn.Linear(48, 3).to("cuda")
slope = nn.Parameter(torch.full((48,), 0.25, device="cuda"))
optimizer = torch.optim.SGD([slope, *encoder.parameters(), *decoder.parameters()], lr=0.1)
for _ in range(3):
    cloud = torch.randn(30_000, 3, device="cuda")
    loss = nn.functional.mse_loss(decoder(LeakyUnit.apply(encoder(cloud), slope)), cloud)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("checksum", slope.double().sum().item().hex())
