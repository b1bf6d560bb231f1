"""What the diagnostic tools ask of the GPU. Only `copy_of` can initialise CUDA."""

import torch
from torch import Tensor

from inbounds._compat import device_state


def present() -> bool:
    return torch.version.cuda is not None and torch.cuda.device_count() > 0


def in_use() -> bool:
    return torch.cuda.is_initialized()


def holds(tensor: Tensor) -> bool:
    return tensor.is_cuda


def cannot_reach(tensor: Tensor) -> bool:
    """Whether a kernel would fault on this tensor's address. Pinned memory is mapped for it."""
    return tensor.is_cpu and tensor.numel() > 0 and not tensor.is_pinned()


def copy_of(tensor: Tensor) -> Tensor:
    return tensor.detach().cuda()


def capturing() -> bool:
    return in_use() and torch.cuda.is_current_stream_capturing()


def fault() -> str:
    """Wait for the GPU, and return the error that has ended its context, if any."""
    try:
        if in_use() and not capturing():
            device_state.synchronize()
    except RuntimeError as error:
        return str(error).splitlines()[0].removeprefix("CUDA error: ")
    return ""


def use_allocator(library: str, allocate: str, release: str) -> None:
    allocator = torch.cuda.CUDAPluggableAllocator(library, allocate, release)
    torch.cuda.change_current_allocator(allocator)
