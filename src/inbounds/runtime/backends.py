"""Which way a call takes: Triton or the reference, and through the dispatcher or past it."""

import os
from collections.abc import Sequence
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from inbounds._base.errors import ArgumentError, one_of
from inbounds._compat.autograd import is_transformed
from inbounds._compat.compiler import run_while_tracing
from inbounds._compat.dispatch import only_calls_the_kernel
from inbounds.runtime.exporting import for_onnx
from inbounds.runtime.triton_health import HAS_TRITON, works_on

Backend = Literal["auto", "triton", "reference"]
BACKENDS = get_args(Backend)
VARIABLE = "INBOUNDS_BACKEND"


@run_while_tracing
def chosen_by_environment() -> str:
    """What "auto" stands for with CUDA tensors."""
    backend = os.environ.get(VARIABLE) or "auto"
    one_of(VARIABLE, backend, BACKENDS)
    return backend


def uses_triton(backend: str, tensors: Sequence[Any]) -> bool:
    """Forward mode through a registered op silently gives zero, and torch.func refuses one."""
    data, asked_by = tensors[0], "`backend`"
    if backend == "auto":
        backend, asked_by = chosen_by_environment(), f"`{VARIABLE}`"
        if not data.is_cuda:
            return False
        if backend == "auto":
            return not is_transformed(tensors) and not for_onnx() and works_on(data.get_device())

    one_of("backend", backend, BACKENDS)
    if backend == "triton" and not HAS_TRITON:
        raise ArgumentError(
            f"{asked_by} is 'triton', but Triton is not installed. Install it, or pass 'auto'."
        )
    if backend == "triton" and is_transformed(tensors):
        raise ArgumentError(
            f"{asked_by} is 'triton', which supports neither forward-mode differentiation nor "
            "torch.func transforms. Pass 'auto' or 'reference'."
        )
    return backend == "triton"


def is_plain_eager(tensors: Sequence[Tensor | None]) -> bool:
    """Whether the dispatcher would do nothing but call us: no tracer, mode or tensor subclass."""
    if torch.compiler.is_compiling() or torch.overrides.has_torch_function(tensors):
        return False
    return only_calls_the_kernel(tensors)
