"""A separator token is added to the vocabulary after the embedding has been sized."""

import torch
from torch import nn


class Tagger(nn.Module):
    def __init__(self, words, tags):
        super().__init__()
        self.embed = nn.Embedding(words, 32, padding_idx=0)
        self.head = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, tags))

    def forward(self, token_ids):
        return self.head(self.embed(token_ids))


def collate(documents):
    rows = [torch.tensor([vocab[word] for word in text.split()]) for text in documents]
    return nn.utils.rnn.pad_sequence(rows, batch_first=True).to("cuda")


torch.manual_seed(0)
vocab = {"<pad>": 0} | {f"w{i}": i for i in range(1, 120)}
model = Tagger(len(vocab), tags=6).to("cuda")
vocab["<sep>"] = len(vocab)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
corpus = [
    ["w4 w17 w9", "w88 w2 w61 w5", "w119 w30"],
    ["w7 w7 w45 w12 w3", "w101", "w56 w23 w8"],
    ["w14 w90", "w33 w6 w72 <sep> w19 w40", "w1 w118 w27"],
]
for step, documents in enumerate(corpus):
    batch = collate(documents)
    loss = nn.functional.cross_entropy(model(batch).flatten(0, 1), batch.flatten() % 6)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
