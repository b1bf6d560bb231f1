"""Wait for the GPU cheaply, and keep a script's memory logging alive under another allocator."""

from collections.abc import Callable
from typing import Any

import torch

from inbounds._compat.probe import private

# For the current device. The public function also sets the device, and this follows every call.
synchronize: Callable[[], None] = private("torch._C:_cuda_synchronize", torch.cuda.synchronize)

_sleep = private("torch.cuda:_sleep")
_CYCLES_A_SECOND = 2e9  # of a fast GPU. A slower one waits longer

# By the public function: the function of `torch._C` that it calls.
_ALLOCATOR_FUNCTIONS = {
    "memory_stats_as_nested_dict": "_cuda_memoryStats",
    "reset_peak_memory_stats": "_cuda_resetPeakMemoryStats",
    "reset_accumulated_memory_stats": "_cuda_resetAccumulatedMemoryStats",
}
# What the same functions of `torch.accelerator` call, in the releases that have them.
_ACCELERATOR_FUNCTIONS = {
    "memory_stats_as_nested_dict": "_accelerator_getDeviceStats",
    "reset_peak_memory_stats": "_accelerator_resetPeakStats",
    "reset_accumulated_memory_stats": "_accelerator_resetAccumulatedStats",
}
_ACCELERATOR_IS_READY = "_accelerator_isAllocatorInitialized"  # asks the allocator that is replaced


def spin(seconds: float) -> None:
    """Queue a kernel that does nothing for about this long, if PyTorch has one."""
    if _sleep is not None:
        _sleep(int(seconds * _CYCLES_A_SECOND))


def replace_allocator_function(name: str, replacement: Callable[[int], Any]) -> None:
    """Have this function of `torch.cuda` ask `replacement`, with a device's number.

    Only the caching allocator keeps statistics, and with any other these functions raise.
    """
    if private(f"torch._C:{_ACCELERATOR_FUNCTIONS[name]}") is not None:
        setattr(torch._C, _ACCELERATOR_FUNCTIONS[name], replacement)
        setattr(torch._C, _ACCELERATOR_IS_READY, torch.cuda.is_initialized)
    if private(f"torch._C:{_ALLOCATOR_FUNCTIONS[name]}") is not None:
        setattr(torch._C, _ALLOCATOR_FUNCTIONS[name], replacement)
        return

    def public(device: Any = None) -> Any:
        named = torch.device(device) if isinstance(device, str) else device
        return replacement(named if isinstance(named, int) else getattr(named, "index", 0) or 0)

    setattr(torch.cuda, name, public)
    setattr(torch.cuda.memory, name, public)
