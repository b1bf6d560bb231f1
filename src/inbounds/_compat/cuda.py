"""CUDA below PyTorch's public calls, whose few microseconds would show in every operator."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from inbounds._compat.probe import private


class DriverKernel(NamedTuple):
    """What the CUDA driver must be told to launch a compiled kernel."""

    compiled: Any  # holding it keeps its code loaded on the GPU
    function: int
    threads: int
    shared_bytes: int
    passed: tuple[int, ...]  # the positions of the arguments that were not compiled in
    null_parameters: int  # how many follow those
    device: int
    current_stream: Callable[[], int]


def _empty_on_current_gpu(
    size: tuple[int, ...],
    stride: tuple[int, ...],
    dtype: torch.dtype,
) -> Tensor:
    return torch.empty_strided(size, stride, dtype=dtype, device="cuda")


current_device = private("torch._C:_cuda_getDevice", torch.cuda.current_device)
# As compiled graphs allocate, with no dispatch.
empty_on_current_gpu = private("torch._C._dynamo.guards:_empty_strided_cuda", _empty_on_current_gpu)
