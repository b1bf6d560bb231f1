"""Memory formats, which a replacement must choose as the original does."""

import torch
from torch import Tensor


def is_channels_last(tensor: Tensor) -> bool:
    """Whether PyTorch takes it for channels-last. A slice of such a tensor counts too."""
    if tensor.dim() not in (4, 5) or tensor.is_contiguous():
        return False
    least = 1
    for dim in (1, *range(tensor.dim() - 1, 1, -1), 0):
        if tensor.stride(dim) < least:
            return False
        least = tensor.stride(dim) * tensor.shape[dim]
    return True


def in_format_of(like: Tensor, tensor: Tensor, axes: int) -> Tensor:
    """`tensor`, channels-last if `like` is such a batch of images or volumes, else contiguous."""
    if like.dim() == axes + 2 and is_channels_last(like):
        channels_last = torch.channels_last if axes == 2 else torch.channels_last_3d
        return tensor.contiguous(memory_format=channels_last)
    return tensor.contiguous()
