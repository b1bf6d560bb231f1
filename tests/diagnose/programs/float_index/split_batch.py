"""Pool regions from each half of a batch, with boxes that still count images from its start."""

import sys

import torch
from torchvision.ops import roi_pool

torch.manual_seed(0)
images = torch.rand(4, 8, 32, 32, device="cuda")
corners = torch.rand(8, 2, device="cuda") * 12
owners = torch.arange(4, device="cuda").repeat_interleave(2)
all_boxes = torch.cat([owners[:, None], corners, corners + 16], 1)

for first in (0, 2):
    half = images[first : first + 2] * 2 - 1
    boxes = all_boxes[(owners >= first) & (owners < first + 2)]
    if "--mended" in sys.argv:
        boxes[:, 0] -= first
    print(roi_pool(half, boxes, 4).mean().item())
