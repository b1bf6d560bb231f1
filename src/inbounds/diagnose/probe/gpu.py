"""What the diagnostic tools ask of the GPU. Only `copy_of` can initialise CUDA."""

import torch
from torch import Tensor

from inbounds._compat import device_state
from inbounds.diagnose.probe import graphs

_waits = True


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
    """Whether a CUDA graph is being captured, in any thread. No tensor can be read meanwhile."""
    return graphs.under_way() or stream_is_capturing()


def stream_is_capturing() -> bool:
    return in_use() and torch.cuda.is_current_stream_capturing()


def random_state() -> Tensor:
    return torch.cuda.get_rng_state()


def set_random_state(state: Tensor) -> None:
    torch.cuda.set_rng_state(state)


def stop_waiting() -> None:
    """From now on `fault` sees nothing, so that streams run side by side as they do unwatched."""
    global _waits
    _waits = False


def keep_busy(seconds: float) -> None:
    """Hold up the current stream for about this long, and return at once."""
    torch.cuda.current_blas_handle()  # making the first one would wait for the stream
    device_state.spin(seconds)


def fault() -> str:
    """Wait for the GPU, and return the error that has ended its context, if any."""
    try:
        if _waits and in_use() and not capturing():
            device_state.synchronize()
    except RuntimeError as error:
        return str(error).splitlines()[0].removeprefix("CUDA error: ")
    return ""


def use_allocator(library: str, allocate: str, release: str) -> None:
    allocator = torch.cuda.CUDAPluggableAllocator(library, allocate, release)
    torch.cuda.change_current_allocator(allocator)
