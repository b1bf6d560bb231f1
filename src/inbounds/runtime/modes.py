"""What PyTorch is doing around a call: tracing it, transforming it, or casting its arguments."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from inbounds.runtime.checks import HALVES
from inbounds.runtime.exporting import for_onnx, is_exported  # noqa: F401

_PLAIN = (Tensor, torch.nn.Parameter)


def is_plain_eager(tensors: Sequence[Tensor | None]) -> bool:
    """Whether the dispatcher would do nothing but call us: no tracer, mode or tensor subclass."""
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
        return False
    if torch._C._is_tracing() or torch.overrides.has_torch_function(tensors):
        return False
    for t in tensors:
        if t is not None and (
            type(t) not in _PLAIN or not torch._C._has_storage(t)
            or t.is_neg() or t.is_nested or t._is_zerotensor() or torch._is_functional_tensor(t)
        ):  # fmt: skip
            return False
    return True


def is_transformed() -> bool:
    """Forward mode through a custom op silently gives zero, and torch.func refuses one."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def under_autocast(tensor: Tensor) -> bool:
    if tensor.is_cuda:
        return torch.is_autocast_enabled("cuda")
    # torch 2.11 cannot compile a call of torch.amp.is_autocast_available.
    kind = tensor.device.type
    return kind in ("cpu", "mps", "xpu") and torch.is_autocast_enabled(kind)


def without_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    if under_autocast(tensor):
        return torch.autocast(tensor.device.type, enabled=False)
    return nullcontext()


def widened(tensor: Tensor) -> Tensor:
    """A half tensor as float32, and any other as it is."""
    return tensor.float() if tensor.dtype in HALVES else tensor


def autocast_coordinates(coordinates: Tensor, data: Tensor) -> Tensor:
    """Under autocast, coordinates of another dtype than the data's are widened, never narrowed."""
    return coordinates if coordinates.dtype == data.dtype else widened(coordinates)
