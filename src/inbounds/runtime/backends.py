"""Which way a call takes: Triton or the reference, and through the dispatcher or past it."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from inbounds._base.backend_variable import BACKENDS, VARIABLE, chosen_by_environment
from inbounds._base.backend_variable import Backend as Backend
from inbounds._base.errors import ArgumentError, one_of
from inbounds._compat.autograd import is_transformed, may_be_transformed
from inbounds._compat.compiler import run_while_tracing
from inbounds._compat.dispatch import has_no_mode_or_subclass, only_calls_the_kernel
from inbounds._compat.environment import quick_getter
from inbounds.runtime import triton_health
from inbounds.runtime.exporting import for_onnx

_variable_is_set = quick_getter(VARIABLE)


def uses_triton(backend: str, tensors: Sequence[Any]) -> bool:
    """Forward mode through a registered op silently gives zero, and torch.func refuses one."""
    if backend != "auto":
        one_of("backend", backend, BACKENDS)
        return backend == "triton" and _insist_on_triton("`backend`", tensors)

    data, chosen = tensors[0], _chosen()
    if not data.is_cuda or chosen == "reference" or for_onnx():
        return False
    if chosen == "triton":
        return _insist_on_triton(VARIABLE, tensors)
    return not is_transformed(tensors) and triton_health.works_on(data.get_device())


def has_kernels(tensor: Tensor) -> bool:
    """Whether "auto" means Triton here, for code below autograd, which no transform can reach."""
    if not tensor.is_cuda or (chosen := _chosen()) == "reference":
        return False
    return chosen == "triton" or triton_health.works_on(tensor.get_device())


@run_while_tracing
def _chosen() -> str:
    return chosen_by_environment() if _variable_is_set() else "auto"


def _insist_on_triton(asked_by: str, tensors: Sequence[Any]) -> bool:
    """Nothing is tried out first, so that whatever is wrong with Triton shows in full."""
    if (obstacle := triton_health.missing_or_old()) is not None:
        raise ArgumentError(f"{asked_by} is 'triton', but {obstacle} Or choose 'auto'.")
    if is_transformed(tensors):
        raise ArgumentError(
            f"{asked_by} is 'triton', which supports neither forward-mode differentiation nor "
            "torch.func transforms. Choose 'auto' or 'reference'."
        )
    return True


def meaning_of_auto() -> str:
    """What "auto" has come to in this process, for the keys of caches. It never raises."""
    fell_back = sorted(gpu for gpu, obstacle in triton_health.tried.copy().items() if obstacle)
    return f"{os.environ.get(VARIABLE) or 'auto'} {fell_back}"


def is_plain_eager(tensors: Sequence[Tensor | None]) -> bool:
    """Whether the dispatcher would do nothing but call us: no tracer, mode or tensor subclass."""
    return not torch.compiler.is_compiling() and only_calls_the_kernel(tensors)


def may_replay(backend: str, tensors: Sequence[Tensor | None]) -> bool:
    """Whether a call may go straight to the player, which has its own doubts about the tensors.

    The player has scripts only for calls that have gone to Triton before. So a yes needs no more
    than that nothing has since come up that would send them elsewhere.
    """
    if not is_unwatched(tensors):
        return False
    if backend == "auto":
        return not (_variable_is_set() or any(triton_health.tried.values()))
    return backend == "triton"


def is_unwatched(tensors: Sequence[Tensor | None]) -> bool:
    """The part of `is_plain_eager` that is quick to ask, and that no transform is at work."""
    if torch.compiler.is_compiling() or may_be_transformed():
        return False
    return has_no_mode_or_subclass(tensors)
