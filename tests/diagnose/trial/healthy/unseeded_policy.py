"""An unseeded policy gradient: random shapes, its own generator, checkpointing, torch.empty."""

import random

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

HORIZON = 3
rng = np.random.default_rng()
generator = torch.Generator("cuda")
generator.seed()
body = nn.Sequential(nn.Linear(9, 50), nn.SiLU(), nn.Dropout(0.2), nn.Linear(50, 5)).to("cuda")
optimizer = torch.optim.Adam(body.parameters(), lr=1e-3, fused=True)
for episode in range(3):
    agents = random.randint(5, 30)
    state = torch.as_tensor(rng.normal(size=(agents, 9)), dtype=torch.float32, device="cuda")
    rewards = torch.empty(HORIZON + 2, agents, device="cuda")  # the spare rows are never used
    log_probs = []
    for t in range(HORIZON):
        logits = checkpoint(body, state, use_reentrant=False)
        actions = torch.multinomial(logits.softmax(1), 1, generator=generator)
        log_probs.append(logits.log_softmax(1).gather(1, actions).squeeze(1))
        noise = torch.empty_like(state).normal_(std=0.1, generator=generator)
        state = state + 0.1 * (actions - 2) + noise
        torch.neg(state.square().mean(1), out=rewards[t])
    returns = rewards[:HORIZON].sum(0)
    loss = -(torch.stack(log_probs) * (returns - returns.mean())).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(episode, loss.item(), "winners:", returns[returns > 0].tolist())
