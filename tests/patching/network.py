"""Somebody else's model, which imported its operators before any patch."""

import torch
from torch.nn.functional import grid_sample
from torchvision.ops import DeformConv2d


class Warp(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.features, self.flow = torch.nn.Conv2d(3, 8, 1), torch.nn.Conv2d(8, 2, 1)

    def forward(self, x):
        x = self.features(x)
        return grid_sample(x, self.flow(x).permute(0, 2, 3, 1), align_corners=True)


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.warp, self.offset = Warp(), torch.nn.Conv2d(8, 18, 1)
        self.deform = DeformConv2d(8, 4, 3, padding=1)

    def forward(self, x):
        x = self.warp(x)
        return self.deform(x, self.offset(x))


def gradients(model, x, forward=None):
    out = (model if forward is None else forward)(x)
    return [out.detach(), *torch.autograd.grad(out.square().mean(), list(model.parameters()))]
