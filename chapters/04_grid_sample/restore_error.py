from typing import Any

import torch
import torch.nn.functional as F


def honest_grid_sample(*tensors: torch.Tensor, **options: Any) -> torch.Tensor:
    """Call this in place of F.grid_sample, to get the error that is missing."""
    if not torch.are_deterministic_algorithms_enabled():
        return F.grid_sample(*tensors, **options)
    with torch.backends.cudnn.flags(enabled=False):
        return F.grid_sample(*tensors, **options)
