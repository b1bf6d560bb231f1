"""Words get their numbers in the order of a set. Another set is only counted."""

import sys

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
words = ["the", "cat", "sat", "on", "the", "old", "mat"]
long_words = sum(len(word) > 2 for word in set(words))
distinct = sorted(set(words)) if "--mended" in sys.argv else set(words)
numbers = {word: number for number, word in enumerate(distinct)}

model = nn.Sequential(nn.Embedding(len(numbers), 4), nn.Linear(4, 1)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for length in (3, long_words):
    sentence = torch.tensor([numbers[word] for word in words[:length]], device=device)
    optimizer.zero_grad()
    model(sentence).square().mean().backward()
    optimizer.step()
