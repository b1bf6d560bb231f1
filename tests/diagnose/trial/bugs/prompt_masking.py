"""The Triton backward uses the ignored label -100 as a column and writes before its output."""

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def mark_labels(out_ptr, labels_ptr, n_rows, vocab, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    labels = tl.load(labels_ptr + rows, mask=rows < n_rows, other=0)
    tl.store(out_ptr + rows * vocab + labels, 1.0, mask=rows < n_rows)


class LeanCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, labels):
        ctx.save_for_backward(logits, labels)
        return nn.functional.cross_entropy(logits, labels)

    @staticmethod
    def backward(ctx, grad_loss):
        logits, labels = ctx.saved_tensors
        one_hot = torch.zeros_like(logits)
        mark_labels[(triton.cdiv(len(labels), 64),)](one_hot, labels, *logits.shape, BLOCK=64)
        counted = (labels != -100).unsqueeze(1)
        return (logits.softmax(1) - one_hot) * counted * grad_loss / counted.sum(), None


torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(250, 32), nn.Linear(32, 250)).to("cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(3):
    tokens = torch.randint(250, (4, 26), device="cuda")
    answers = tokens[:, 1:].clone()
    answers[:, :6] = -100  # no loss on the prompt
    loss = LeanCrossEntropy.apply(model(tokens[:, :-1]).flatten(0, 1), answers.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
