"""Small things that the tests of the switch share."""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch.nn import functional

from inbounds.patching.conditions import on_cuda

# The condition's own code, asking for `is_cpu`. With it, the compiler traces what it does on a GPU.
ON_CPU = on_cuda.__code__.replace(
    co_names=tuple("is_cpu" if n == "is_cuda" else n for n in on_cuda.__code__.co_names)
)


def always(*args, **kwargs):
    return True


def in_a_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def sample(device="cpu"):
    """One call of PyTorch's grid_sample."""
    x = torch.ones(1, 2, 2, 2, device=device)
    return functional.grid_sample(x, x * 0, align_corners=True)
