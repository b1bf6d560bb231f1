"""Four networks with random weights, and a random batch for each. None of this imports inbounds."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Size = tuple[int, int, int]  # batch, height, width


class Network(NamedTuple):
    build: Callable[[], nn.Module]
    loss: Callable[[nn.Module, Tensor], Tensor]  # draws its own targets
    small: Size  # for the runs that are compared bit for bit
    full: Size  # for timing: a batch that such a network is really trained on
    half: str = "bfloat16"  # what autocast is timed with


def _raft() -> nn.Module:
    from torchvision.models.optical_flow import raft_large

    return raft_large(weights=None)


def _flow_loss(model: nn.Module, images: Tensor) -> Tensor:
    flows = model(images, images.roll((2, 3), (2, 3)))
    target = torch.tensor([3.0, 2.0], device=DEVICE).view(2, 1, 1)
    return sum(0.8**i * (flow - target).abs().mean() for i, flow in enumerate(reversed(flows)))


def _rt_detr() -> nn.Module:
    from transformers import RTDetrConfig, RTDetrForObjectDetection

    return RTDetrForObjectDetection(RTDetrConfig(num_labels=80))


def _detection_loss(model: nn.Module, images: Tensor) -> Tensor:
    classes = torch.randint(80, (len(images), 5), device=DEVICE)
    boxes = torch.rand(len(images), 5, 4, device=DEVICE) * 0.4 + 0.2
    labels = [{"class_labels": c, "boxes": b} for c, b in zip(classes, boxes, strict=True)]
    return model(pixel_values=images, labels=labels).loss


class _Modulated(nn.Module):
    """A modulated deformable convolution in place of an ordinary 3x3 one."""

    def __init__(self, plain: nn.Conv2d) -> None:
        from torchvision.ops import DeformConv2d

        super().__init__()
        self.predict = nn.Conv2d(plain.in_channels, 27, 3, plain.stride, 1)
        self.conv = DeformConv2d(plain.in_channels, plain.out_channels, 3, plain.stride, 1)

    def forward(self, x: Tensor) -> Tensor:
        offset, mask = self.predict(x).split([18, 9], 1)
        return self.conv(x, offset, mask.sigmoid())


def _deformable_resnet() -> nn.Module:
    from torchvision.models import resnet50

    model = resnet50(weights=None)
    for block in (*model.layer2, *model.layer3, *model.layer4):
        block.conv2 = _Modulated(block.conv2)
        nn.init.constant_(block.bn3.weight, 0.1)  # or a random network this deep is chaotic
    return model


class _Stage(nn.Module):
    """InternImage's layout: DCNv4 and an MLP, each normalised and added, on tokens."""

    def __init__(self, channels: int, depth: int) -> None:
        from DCNv4 import DCNv4

        super().__init__()
        self.blocks = nn.ModuleList()
        for _ in range(depth):
            mix = DCNv4(channels, group=channels // 16)
            nn.init.normal_(mix.offset_mask.weight, std=0.02)  # zeros would sample nothing
            wide = 4 * channels
            mlp = nn.Sequential(nn.Linear(channels, wide), nn.GELU(), nn.Linear(wide, channels))
            self.blocks.append(nn.ModuleList([mix, mlp, *map(nn.LayerNorm, [channels] * 2)]))

    def forward(self, x: Tensor) -> Tensor:
        size, tokens = x.shape[2:], x.flatten(2).mT.contiguous()
        for mix, mlp, first, second in self.blocks:
            tokens = tokens + mix(first(tokens), size)
            tokens = tokens + mlp(second(tokens))
        return tokens.mT.unflatten(2, size)


def _intern_image() -> nn.Module:
    layers, before = [nn.Conv2d(3, 32, 3, 2, 1), nn.GELU()], 32
    for channels, depth in ((64, 4), (128, 4), (256, 18), (512, 4)):
        layers += [nn.Conv2d(before, channels, 3, 2, 1), _Stage(channels, depth)]
        before = channels
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(before, 1000))


def _class_loss(model: nn.Module, images: Tensor) -> Tensor:
    labels = torch.randint(1000, (len(images),), device=DEVICE)
    return functional.cross_entropy(model(images), labels)


NETWORKS = {
    "RAFT": Network(_raft, _flow_loss, (2, 128, 160), (6, 368, 496)),
    "RT-DETR": Network(_rt_detr, _detection_loss, (2, 256, 256), (16, 640, 640)),
    "deformable ResNet-50": Network(_deformable_resnet, _class_loss, (4, 128, 128), (64, 224, 224)),
    "DCNv4 network": Network(_intern_image, _class_loss, (4, 128, 128), (128, 224, 224), "float16"),
}


class Training:
    """A seeded model and its optimizer."""

    def __init__(self, name: str) -> None:
        torch.manual_seed(0)
        self.network = NETWORKS[name]
        self.model = self.network.build().to(DEVICE).train()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4)

    def gradients(self, images: Tensor, precision: str) -> Tensor:
        self.optimizer.zero_grad()
        half = precision != "float32"
        with torch.autocast(DEVICE, getattr(torch, precision) if half else None, enabled=half):
            loss = self.network.loss(self.model, images)
        loss.backward()
        return loss.detach()

    def step(self, size: Size, precision: str) -> Tensor:
        loss = self.gradients(random_images(size), precision)
        self.optimizer.step()
        return loss


def random_images(size: Size) -> Tensor:
    return torch.rand(size[0], 3, *size[1:], device=DEVICE) * 2 - 1
