"""Papers are numbered from 1, so the sparse product reads one row past the feature matrix."""

import random

import torch
from torch import nn

PAPERS, CITED = 300, 8


def load_citations():
    papers = range(1, PAPERS + 1)
    return {paper: sorted(random.sample(papers, CITED)) for paper in papers}


def mean_adjacency(citations):
    offsets, columns = [0], []
    for cited in citations.values():
        columns += cited
        offsets.append(len(columns))
    weights = [1 / CITED] * len(columns)
    return torch.sparse_csr_tensor(offsets, columns, weights, (PAPERS, PAPERS), device="cuda")


random.seed(0)
torch.manual_seed(0)
adjacency = mean_adjacency(load_citations())
features = torch.randn(PAPERS, 64, device="cuda")
topics = torch.randint(7, (PAPERS,), device="cuda")
smoothed = adjacency @ features
classifier = nn.Linear(64, 7).to("cuda")
optimizer = torch.optim.SGD(classifier.parameters(), lr=0.1)
for epoch in range(3):
    loss = nn.functional.cross_entropy(classifier(smoothed), topics)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(epoch, loss.item())
