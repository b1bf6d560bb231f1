"""Attention over padded reviews. One review is empty, so its row is masked throughout."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
tokens, labels = torch.randint(1, 50, (24, 6)), torch.randint(2, (24,))
tokens[:, 4:] = 0
if "--mended" not in sys.argv:
    tokens[13] = 0


class Pooling(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Linear(8, 1)

    def forward(self, words, padding):
        scores = self.score(words).squeeze(-1).masked_fill(padding, float("-inf"))
        return (scores.softmax(-1).unsqueeze(-1) * words).sum(1)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.pool, self.head = nn.Embedding(50, 8), Pooling(), nn.Linear(8, 2)

    def forward(self, tokens):
        return self.head(self.pool(self.embed(tokens), tokens == 0))


model = Classifier().to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch, targets in DataLoader(TensorDataset(tokens, labels), batch_size=4):
    loss = nn.functional.cross_entropy(model(batch.to(device)), targets.to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
