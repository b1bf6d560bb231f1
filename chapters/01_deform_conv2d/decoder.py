"""The report's model. Usage: decoder.py DEVICE [attribute|buffer|parameter] [SPREAD]"""

import sys

import torch
from torch import Tensor, nn
from torchvision.ops import DeformConv2d


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, offset: Tensor, held_as: str) -> None:
        super().__init__()
        self.conv = DeformConv2d(inputs, outputs, kernel_size=3, padding=1)
        if held_as == "attribute":  # as in the report
            self.offset = offset
        elif held_as == "buffer":
            self.register_buffer("offset", offset.detach())
        else:
            self.offset = nn.Parameter(offset.detach())

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x, self.offset)


class Decoder(nn.Module):
    def __init__(self, held_as: str = "attribute", spread: float = 1.0) -> None:
        super().__init__()
        offsets = [(torch.rand(1, 18, 128, 128) * spread).requires_grad_() for _ in range(3)]
        if held_as == "attribute":
            self.offset1, self.offset2, self.offset3 = offsets
        self.main = nn.Sequential(
            *(Block(1, 2, offsets[0], held_as), nn.BatchNorm2d(2), nn.ReLU()),
            *(Block(2, 2, offsets[1], held_as), nn.BatchNorm2d(2), nn.ReLU()),
            Block(2, 1, offsets[2], held_as),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.main(x)


def main(device: str, held_as: str = "attribute", spread: str = "1") -> None:
    model = Decoder(held_as, float(spread)).to(device)
    out = model(torch.rand(1, 1, 128, 128, device=device))
    out.mean().backward()
    print("output", tuple(out.cpu().shape))


if __name__ == "__main__":
    main(*sys.argv[1:])
