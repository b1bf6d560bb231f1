"""A tensor's values, at addresses that a kernel's wide loads can use."""

import torch
from torch import Tensor

from inbounds._base.errors import ArgumentError

WIDE_LOAD = 16  # bytes


def aligned(tensor: Tensor) -> Tensor:
    """The tensor itself if each of its rows is packed and starts on a 16-byte boundary, or a copy.

    A row is a run along the last dimension. Where a row's length is no multiple of 16 bytes, the
    copy has gaps between its rows, and so is not contiguous. Gradients flow through the copy.

    Args:
        tensor: any dense tensor, on any device.

    Raises:
        ArgumentError: if it is sparse, nested or no tensor.
    """
    if not isinstance(tensor, Tensor):
        raise ArgumentError(f"`tensor` is a {type(tensor).__name__}. Pass a tensor.")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise ArgumentError("`tensor` is sparse or nested, so it has no rows. Pass a dense one.")

    per_load = WIDE_LOAD // tensor.element_size()
    if _is_aligned(tensor, per_load):
        return tensor
    if tensor.dim() == 0:
        return tensor.clone()

    *outer, length = tensor.shape
    padded = tensor.new_zeros(*outer, length + -length % per_load)
    return padded[..., :length].copy_(tensor)


def _is_aligned(tensor: Tensor, per_load: int) -> bool:
    if tensor.numel() == 0:
        return True
    *between_rows, within_row = tensor.stride() or (1,)
    return (
        tensor.data_ptr() % WIDE_LOAD == 0
        and within_row == 1
        and all(stride % per_load == 0 for stride in between_rows)
    )
