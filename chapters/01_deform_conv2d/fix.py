from torch import Tensor, nn
from torchvision.ops import DeformConv2d


class DeformLayer(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, offset: Tensor, learn: bool = True
    ) -> None:
        super().__init__()
        self.conv = DeformConv2d(inputs, outputs, kernel_size=3, padding=1)
        # Either of these replaces `self.offset = offset`.
        if learn:
            self.offset = nn.Parameter(offset.detach())  # moved, saved and trained
        else:
            self.register_buffer("offset", offset.detach())  # moved and saved

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x, self.offset)
