"""The patch where users put it: autocast and checkpointing."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import inbounds
from tests.patching.network import Network
from tests.support import assert_same_bits


def test_a_gradient_scaler_sees_an_overflow_and_then_trains(device, x, routed):
    model = Network().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scaler = torch.amp.GradScaler(device, init_scale=2.0**40, backoff_factor=2.0**-32)
    changed = []
    with inbounds.patch():
        for _ in range(2):
            before = model.warp.features.weight.clone()
            optimizer.zero_grad()
            with torch.autocast(device, torch.float16):
                loss = model(x).float().square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            changed.append(not before.equal(model.warp.features.weight))
    assert changed == [False, True] and len(routed) == 4


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_no_bit(device, x, routed, reentrant):
    model, results = Network().to(device), []
    with inbounds.patch():
        for forward in (model, lambda x: checkpoint(model, x, use_reentrant=reentrant)):
            model.zero_grad()
            forward(x.requires_grad_()).square().sum().backward()
            results.append([parameter.grad for parameter in model.parameters()])
    assert_same_bits(*results)
    assert len(routed) == 6
