import torch
import torch.nn.functional as F
from torch import Tensor


def safe_grid_sample(image: Tensor, grid: Tensor, **options: object) -> Tensor:
    """Call this in place of F.grid_sample. On the CPU it samples in float32."""
    if image.is_cpu and image.dtype in (torch.float16, torch.bfloat16):
        return F.grid_sample(image.float(), grid.float(), **options).to(image.dtype)
    return F.grid_sample(image, grid, **options)
