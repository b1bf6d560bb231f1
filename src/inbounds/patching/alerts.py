"""Some operators refuse deterministic mode from Python, before any kernel is chosen.

torchvision's backward passes do from 0.29, and a few of PyTorch's do while they are compiled.
"""

from inbounds.patching import switch

_CURED_BY = {
    "roi_align_backward_kernel": "roi",
    "roi_pool_backward_kernel": "roi",
    "ps_roi_align_backward_kernel": "roi",
    "ps_roi_pool_backward_kernel": "roi",
    "max_unpooling2d_forward_out": "pool",
    "max_unpooling3d_forward_out": "pool",
    "median CUDA with indices output": "statistics",
    "_histc_cuda with floating point input": "statistics",
}


def is_cured(caller: str) -> bool:
    return caller in _CURED_BY and switch.is_on(_CURED_BY[caller])


def say_nothing(caller: str) -> None:
    return None
