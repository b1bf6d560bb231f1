"""One deform_conv2d call on the GPU, with the named arguments left on the CPU."""

import sys

import torch
from torchvision.ops import deform_conv2d

shapes = {
    "input": (1, 1, 128, 128),
    "offset": (1, 18, 128, 128),
    "mask": (1, 9, 128, 128),
    "weight": (2, 1, 3, 3),
    "bias": (2,),
}
arguments = {
    name: torch.rand(shape, device="cpu" if name in sys.argv[1:] else "cuda")
    for name, shape in shapes.items()
}
deform_conv2d(**arguments, padding=1)
torch.cuda.synchronize()
