"""A small training script. Each of its arguments plants one thing that can go wrong."""

import os
import random
import sys
import time
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

CHECKPOINT, STEPS, SAVED_AT = "last.pt", 6, 3
# An older torch does not let the recorder see labels that are probabilities.
_SEES_THEM = hasattr(torch._C._autograd.SavedTensor, "unpack_hook")
CAUSE_OF_OTHER_LABELS = "the data" if _SEES_THEM else "the targets or the loss"


def noise():
    return random.Random().random() * 1e-3


class Jitter(torch.autograd.Function):
    """Stands in for a kernel whose backward pass drifts."""

    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, grad):
        return grad * (1 + noise())


class Net(nn.Module):
    def __init__(self, flaws):
        super().__init__()
        self.flaws = flaws
        self.first, self.norm, self.last = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 3)

    def forward(self, x):
        x = nn.functional.dropout(self.norm(self.first(x)), 0.3)
        x = Jitter.apply(x) if "backward" in self.flaws else x
        out = self.last(x * (1 + noise()) if "forward" in self.flaws else x)
        if "object" in self.flaws:
            return SimpleNamespace(scores=out)
        return out.tolist() if "numbers" in self.flaws else out


def batch(step, flaws):
    x = torch.randn(5, 4) + (np.random.rand() if "data" in flaws and step == 2 else 0)
    labels = torch.arange(5) % 3
    if "labels" in flaws:
        return x, (labels[:, None] == torch.arange(3)) + noise()
    return x, labels


def main(flaws):
    torch.seed() if "weights" in flaws else torch.manual_seed(0)
    np.random.seed()
    model = Net(flaws)
    if "one pass" in flaws:
        return model(batch(0, flaws)[0]).square().sum().backward()
    if "no optimizer" in flaws:
        return [model(batch(step, flaws)[0]) for step in range(STEPS)]
    if "ranks" in flaws:
        torch.distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)
        flaws = flaws | {"labels"} if os.environ["RANK"] == "1" else flaws
    if "frozen" in flaws:
        model.first.weight.requires_grad_(False).add_(noise())
    teacher = nn.Linear(4, 3).requires_grad_(False) if flaws & {"teacher", "metric"} else None
    if teacher:
        teacher.bias[0] += noise()
    optimizer, start = torch.optim.Adam(w for w in model.parameters() if w.requires_grad), 0

    if "resume" in flaws:
        saved, start = torch.load(CHECKPOINT), SAVED_AT
        model.load_state_dict(saved["model"])
        if "forget optimizer" not in flaws:
            optimizer.load_state_dict(saved["optimizer"])
        torch.set_rng_state(saved["generator"])

    for step in range(start, STEPS + 10**6 * ("endless" in flaws)):
        x, labels = batch(step, flaws)
        if teacher:
            with torch.no_grad():
                guesses = teacher(x).softmax(1)
            labels = guesses if "teacher" in flaws else labels
        if "dropout" in flaws and step == 1:
            torch.seed()

        def closure(x=x, labels=labels):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x), labels)
            if "own loss" in flaws:
                loss = (loss + noise()).square()
            loss.backward()
            return loss

        optimizer.step(closure) if "closure" in flaws else (closure(), optimizer.step())
        if step + 1 == SAVED_AT:
            with torch.no_grad():
                model.eval()(torch.full((5, 4), noise()))  # an evaluation, which is not compared
            model.train()
            states = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(states | {"generator": torch.get_rng_state()}, CHECKPOINT)
        time.sleep(0.01 * ("endless" in flaws))


if __name__ == "__main__":
    main(set(sys.argv[1:]))
