"""CUDA below PyTorch's public calls, whose few microseconds would show in every operator."""

from typing import Any, NamedTuple

import torch

from inbounds._compat.probe import private


class DriverKernel(NamedTuple):
    """What the CUDA driver must be told to launch a compiled kernel."""

    compiled: Any  # holding it keeps its code loaded on the GPU
    function: int
    threads: int
    shared_bytes: int
    parameters: tuple[str, ...]  # the arguments that were not compiled in
    null_parameters: int  # how many follow those
    device: int


current_device = private("torch._C:_cuda_getDevice", torch.cuda.current_device)
