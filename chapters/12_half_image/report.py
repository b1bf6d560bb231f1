import torch
import torch.nn.functional as F

for dtype in (torch.float32, torch.float16, torch.bfloat16):
    for height in (256, 257):
        # An image of ones, with sevens before it in the same allocation.
        memory = torch.full((2, 1, height, 128), 7, dtype=dtype)
        image = memory[1:].fill_(1)
        bottom_left = torch.tensor([[[[-1, 1]]]], dtype=dtype)
        value = F.grid_sample(image, bottom_left, align_corners=True).item()
        print(f"{dtype}, {height} x 128: expected 1.0, got {value}")
