"""Train a small classifier that puts a learned token before its patches."""

import sys

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"


class Classifier(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.class_token = nn.Parameter(torch.empty(1, 1, width))
        self.embed, self.head = nn.Linear(12, width), nn.Linear(width, 3)
        if "--mended" in sys.argv:
            nn.init.normal_(self.class_token, std=0.02)

    def forward(self, patches):
        tokens = torch.cat([self.class_token.expand(len(patches), -1, -1), self.embed(patches)], 1)
        return self.head(tokens.mean(1))


torch.manual_seed(0)
model = Classifier().to(device)
for _ in range(2):
    scores = model(torch.randn(4, 5, 12, device=device))
    (1 - scores.softmax(1)[:, 0]).mean().backward()
