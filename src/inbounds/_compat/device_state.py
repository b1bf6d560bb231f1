"""Wait for the GPU cheaply, and keep a script's memory logging alive under another allocator."""

from collections.abc import Callable
from typing import Any

import torch

from inbounds._compat.probe import private

# For the current device. The public function also sets the device, and this follows every call.
synchronize: Callable[[], None] = private("torch._C:_cuda_synchronize", torch.cuda.synchronize)

# A function of `torch._C`, the public one that calls it, and what they are to return instead.
_STATISTICS: tuple[tuple[str, str, Callable[..., Any]], ...] = (
    ("_cuda_memoryStats", "memory_stats_as_nested_dict", lambda device=None: {}),
    ("_cuda_resetPeakMemoryStats", "reset_peak_memory_stats", lambda device=None: None),
    (
        "_cuda_resetAccumulatedMemoryStats",
        "reset_accumulated_memory_stats",
        lambda device=None: None,
    ),
)


def blank_memory_statistics() -> None:
    """Make them read zero. Only the caching allocator keeps any, and the others raise."""
    for private_name, public_name, replacement in _STATISTICS:
        if private(f"torch._C:{private_name}") is not None:
            setattr(torch._C, private_name, replacement)
        else:
            setattr(torch.cuda, public_name, replacement)
            setattr(torch.cuda.memory, public_name, replacement)
