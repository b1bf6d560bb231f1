"""New tensors and views without PyTorch's dispatcher, as compiled graphs make them."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from inbounds._compat.probe import private

# Takes a shape, strides and a dtype.
Allocator = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], Tensor]

_empty_on_current_gpu = private("torch._C._dynamo.guards:_empty_strided_cuda")


def allocator_for(device: torch.device) -> Allocator:
    """If the device is a GPU, that must be the current one whenever the result is called."""
    if device.type == "cuda" and _empty_on_current_gpu is not None:
        return _empty_on_current_gpu
    return functools.partial(_empty, device)


def _empty(
    device: torch.device,
    shape: Sequence[int],
    strides: Sequence[int],
    dtype: torch.dtype,
) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def _view_of(tensor: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int) -> Tensor:
    return tensor.detach().as_strided(shape, strides, tensor.storage_offset() + offset)


# A view that autograd knows nothing of. Its offset counts from the tensor's first element.
view_of = private("torch._C._dynamo.guards:_reinterpret_tensor", _view_of)
