"""Rotate a white image with torchvision, on the CPU. Its middle should stay white."""

import sys

import torch
from torchvision.transforms.v2.functional import InterpolationMode, rotate

side, dtype = int(sys.argv[1]), getattr(torch, sys.argv[2])
image = torch.ones(3, side, side, dtype=dtype)
rotated = rotate(image, 17, InterpolationMode.BILINEAR)

middle = rotated[:, side // 4 : -side // 4, side // 4 : -side // 4]
print("right" if ((middle - 1).abs() < 0.01).all() else "wrong pixels")
