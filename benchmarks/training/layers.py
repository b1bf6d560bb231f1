"""Networks that no library has whole, made of its layers. None of this imports inbounds."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional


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


def deformable_resnet() -> nn.Module:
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


def intern_image() -> nn.Module:
    layers, before = [nn.Conv2d(3, 32, 3, 2, 1), nn.GELU()], 32
    for channels, depth in ((64, 4), (128, 4), (256, 18), (512, 4)):
        layers += [nn.Conv2d(before, channels, 3, 2, 1), _Stage(channels, depth)]
        before = channels
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(before, 1000))


class UNet3d(nn.Module):
    def __init__(self, classes: int, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(self._block, (1, *widths), widths))
        joined = [a + b for a, b in itertools.pairwise(widths)]
        self.up = nn.ModuleList(map(self._block, reversed(joined), reversed(widths[:-1])))
        self.head = nn.Conv3d(widths[0], classes, 1)

    @staticmethod
    def _block(before: int, after: int) -> nn.Module:
        layers: list[nn.Module] = []
        for channels in (before, after):
            layers += [nn.Conv3d(channels, after, 3, 1, 1), nn.InstanceNorm3d(after), nn.ReLU()]
        return nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.down[0](x)]
        for block in self.down[1:]:
            skips.append(block(functional.max_pool3d(skips[-1], 2)))
        x = skips.pop()
        for block in self.up:
            x = functional.interpolate(x, scale_factor=2, mode="trilinear")
            x = block(torch.cat([x, skips.pop()], 1))
        return self.head(x)


class GraphConvolution(nn.Module):
    """Three layers that each average over a node's neighbours, as PyTorch Geometric does it."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(map(nn.Linear, (features, 256, 256), (256, 256, classes)))

    def forward(self, x: Tensor, source: Tensor, target: Tensor) -> Tensor:
        degree = x.new_ones(len(x)).scatter_add_(0, target, x.new_ones(len(target)))
        for layer in self.layers:
            x = layer(x.relu())
            messages = x.index_select(0, source)
            x = x.scatter_add(0, target[:, None].expand_as(messages), messages) / degree[:, None]
        return x
