"""Cross-attention whose query, gates and shifts all come out of one linear layer."""

import torch.nn.functional as F
from torch import Tensor, nn

WIDTH = 128


class GatedAttention(nn.Module):
    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads, self.parts = heads, [heads, WIDTH, heads]
        self.project = nn.Linear(WIDTH, sum(self.parts))
        self.to_key, self.to_value = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(query, key, value)

    def forward(self, tokens: Tensor, memory: Tensor) -> Tensor:
        gate, query, shift = self.project(tokens).split(self.parts, -1)
        query = self.by_head(query)
        key = self.by_head(self.to_key(memory))
        value = self.by_head(self.to_value(memory))
        mixed = self.attend(query, key, value)
        mixed = mixed * self.by_head(gate).sigmoid() + self.by_head(shift)
        return mixed.transpose(1, 2).flatten(2)
