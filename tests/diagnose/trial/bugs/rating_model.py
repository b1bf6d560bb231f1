"""A seeded run does not repeat: the backward of index_select adds repeated rows atomically."""

import torch
from torch import nn


class RatingModel(nn.Module):
    def __init__(self, items, width):
        super().__init__()
        self.item_factors = nn.Parameter(0.1 * torch.randn(items, width))
        self.user_tower = nn.Linear(10, width)

    def forward(self, profiles, item_ids):
        chosen = self.item_factors.index_select(0, item_ids)
        return (self.user_tower(profiles) * chosen).sum(1)


torch.manual_seed(0)
model = RatingModel(items=200, width=32).to("cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
for _ in range(3):
    profiles = torch.randn(60_000, 10, device="cuda")
    item_ids = torch.randint(200, (60_000,), device="cuda")
    ratings = 5 * torch.rand(60_000, device="cuda")
    loss = nn.functional.mse_loss(model(profiles, item_ids), ratings)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("checksum", model.item_factors.double().sum().item().hex())
