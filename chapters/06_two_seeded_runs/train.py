"""Teach torchvision's DeepLabV3 to find discs in noise. It knows nothing of inbounds.

Usage: train.py [--flip]
"""

import random
import sys
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.segmentation import deeplabv3_resnet50

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CLASSES = 4  # the background, and a red, a green and a blue disc


def seeded_model(device: str = DEVICE) -> nn.Module:
    torch.manual_seed(0)
    with torch.device(device):
        return deeplabv3_resnet50(weights_backbone=None, num_classes=CLASSES)


def batch(step: int, side: int = 129, device: str = DEVICE) -> tuple[Tensor, Tensor]:
    """Four noisy images, and a class for each of their pixels."""
    generator = torch.Generator().manual_seed(step)
    pixels = torch.cartesian_prod(*[torch.linspace(0, 1, side)] * 2).view(side, side, 2)
    labels = torch.zeros(4, side, side, dtype=torch.long)
    for label in range(1, CLASSES):
        centres = torch.rand(4, 1, 1, 2, generator=generator)
        labels[(pixels - centres).norm(dim=-1) < 0.25] = label
    colours = F.one_hot(labels, CLASSES)[..., 1:].movedim(-1, 1)
    images = torch.randn(4, 3, side, side, generator=generator) + colours
    return images.to(device), labels.to(device)


def train(
    steps: int = 40,
    side: int = 129,
    device: str = DEVICE,
    criterion: Callable[[Tensor, Tensor], Tensor] = F.cross_entropy,
    flip: bool = False,
) -> tuple[nn.Module, list[float]]:
    """The trained model, and the loss at each step."""
    model, losses = seeded_model(device), []
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    coin = random.Random()
    for step in range(steps):
        images, labels = batch(step, side, device)
        if flip:
            axes = [axis for axis in (-1, -2) if coin.random() < 0.5]
            images, labels = images.flip(axes), labels.flip(axes)
        loss = criterion(model(images)["out"], labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return model, losses


if __name__ == "__main__":
    _, losses = train(flip="--flip" in sys.argv)
    print("last loss:", losses[-1])
