"""Operators of PyTorch's dispatcher, some of which have private names."""

import functools
from typing import Any

import torch
from torch import Tensor

from inbounds._compat.probe import private

_assert_async = private("torch:_assert_async")


@functools.cache
def operator_named(name: str) -> Any:
    """For a name such as "aten::cumprod" or "aten::median.dim"."""
    library, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, library), packet), overload or "default")


def assert_on_device(condition: Tensor, message: str) -> None:
    """Fail as PyTorch's own kernels do, with a device-side assert and without waiting for it."""
    if _assert_async is not None:
        _assert_async(condition, message)
    elif not condition:
        raise RuntimeError(message)
