"""The bug report's model, and one forward and backward pass of it."""

import argparse

import fix
import torch
from torch import Tensor, nn
from torchvision.ops import DeformConv2d


class DeformLayer(nn.Module):
    def __init__(self, inputs: int, outputs: int, offset: Tensor) -> None:
        super().__init__()
        self.conv = DeformConv2d(inputs, outputs, kernel_size=3, padding=1)
        self.offset = offset

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x, self.offset)


class Decoder(nn.Module):
    """`held_as="attribute"` is the reported model. The other two use the fix."""

    def __init__(self, held_as: str = "attribute", spread: float = 1.0) -> None:
        super().__init__()

        def layer(inputs: int, outputs: int) -> nn.Module:
            offset = (torch.rand(1, 18, 128, 128) * spread).requires_grad_()
            if held_as == "attribute":
                return DeformLayer(inputs, outputs, offset)
            return fix.DeformLayer(inputs, outputs, offset, held_as == "parameter")

        self.main = nn.Sequential(
            layer(1, 2),
            nn.BatchNorm2d(2),
            nn.ReLU(),
            layer(2, 2),
            nn.BatchNorm2d(2),
            nn.ReLU(),
            layer(2, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.main(x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device")
    parser.add_argument(
        "--held-as", choices=["attribute", "buffer", "parameter"], default="attribute"
    )
    parser.add_argument("--spread", type=float, default=1, help="the largest offset")
    args = parser.parse_args()

    torch.manual_seed(0)
    model = Decoder(args.held_as, args.spread).to(args.device)
    out = model(torch.rand(1, 1, 128, 128, device=args.device))
    out.square().mean().backward()
    print("output", tuple(out.cpu().shape))


if __name__ == "__main__":
    main()
