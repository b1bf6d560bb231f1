"""Which way a call takes: Triton or the reference, and through the dispatcher or past it."""

import importlib.util
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from inbounds._base.errors import ArgumentError, one_of
from inbounds._compat.autograd import is_transformed
from inbounds._compat.dispatch import only_calls_the_kernel
from inbounds.runtime.exporting import for_onnx

Backend = Literal["auto", "triton", "reference"]

_HAS_TRITON = importlib.util.find_spec("triton") is not None


def uses_triton(backend: Backend, tensors: Sequence[Any]) -> bool:
    """Forward mode through a registered op silently gives zero, and torch.func refuses one."""
    if backend == "auto":
        return tensors[0].is_cuda and _HAS_TRITON and not is_transformed(tensors) and not for_onnx()
    one_of("backend", backend, ("auto", "triton", "reference"))
    if backend == "triton" and not _HAS_TRITON:
        raise ArgumentError(
            "`backend` is 'triton', but Triton is not installed. Install it, or pass 'auto'."
        )
    if backend == "triton" and is_transformed(tensors):
        raise ArgumentError(
            "`backend` is 'triton', which supports neither forward-mode differentiation nor "
            "torch.func transforms. Pass 'auto' or 'reference'."
        )
    return backend == "triton"


def is_plain_eager(tensors: Sequence[Tensor | None]) -> bool:
    """Whether the dispatcher would do nothing but call us: no tracer, mode or tensor subclass."""
    if torch.compiler.is_compiling() or torch.overrides.has_torch_function(tensors):
        return False
    return only_calls_the_kernel(tensors)
