"""What a tensor's shape and strides say about its memory."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def extent(tensor: "Tensor") -> int:
    """How many elements of its storage lie from its first to its last."""
    if tensor.is_contiguous():
        return tensor.numel()
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((length - 1) * step for length, step in steps)
