"""Sample an image that begins right after memory that the process may not touch."""

import ctypes
import mmap
import sys

import torch
import torch.nn.functional as F
from fix import safe_grid_sample

FENCE, NO_ACCESS = 2**20, 0
height, width = int(sys.argv[1]), 128
sample = safe_grid_sample if "--fixed" in sys.argv else F.grid_sample

memory = mmap.mmap(-1, FENCE + 2 * height * width)
image = torch.frombuffer(memory, dtype=torch.float16, offset=FENCE).fill_(1)
image = image.view(1, 1, height, width)
fence = ctypes.c_void_p(image.data_ptr() - FENCE)
assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(FENCE), NO_ACCESS) == 0

bottom_left = torch.tensor([[[[-1, 1]]]], dtype=torch.float16)
print(sample(image, bottom_left, align_corners=True).item())
