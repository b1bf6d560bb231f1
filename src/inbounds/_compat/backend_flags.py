"""Set cuDNN's and PyTorch's global flags from inside someone else's program.

The public setters are the fall-backs. They are slower, `torch.use_deterministic_algorithms` also
imports the compiler and changes its settings, and a script may have frozen cuDNN's.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch

from inbounds._base.imports import when_imported
from inbounds._compat.probe import private
from inbounds._compat.versions import torch_is_older

_CUBLAS = "CUBLAS_WORKSPACE_CONFIG"

set_cudnn_benchmark: Callable[[bool], None] = private(
    "torch._C:_set_cudnn_benchmark",
    functools.partial(setattr, torch.backends.cudnn, "benchmark"),
)
_set_cudnn_deterministic = private(
    "torch._C:_set_cudnn_deterministic",
    functools.partial(setattr, torch.backends.cudnn, "deterministic"),
)
_set_deterministic_algorithms = private(
    "torch._C:_set_deterministic_algorithms", torch.use_deterministic_algorithms
)


@contextlib.contextmanager
def deterministic_cudnn() -> Iterator[None]:
    before = torch.backends.cudnn.deterministic
    _set_cudnn_deterministic(True)
    try:
        yield
    finally:
        _set_cudnn_deterministic(before)


@contextlib.contextmanager
def deterministic_algorithms() -> Iterator[None]:
    """PyTorch's deterministic mode. An operator with no such form warns, and does not raise."""
    before = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    _set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        _set_deterministic_algorithms(before, warn_only=warn_only)


@contextlib.contextmanager
def all_deterministic() -> Iterator[None]:
    """Every flag as a run that repeats needs it, without the NaN fill that comes with them."""
    with contextlib.ExitStack() as undo:

        def assign(owner: Any, name: str, value: object) -> None:
            if hasattr(owner, name):
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)

        undo.enter_context(deterministic_cudnn())
        undo.enter_context(deterministic_algorithms())
        _set_deterministic_algorithms(True, warn_only=False)
        undo.callback(set_cudnn_benchmark, torch.backends.cudnn.benchmark)
        set_cudnn_benchmark(False)
        assign(torch.utils.deterministic, "fill_uninitialized_memory", False)
        if torch_is_older((2, 10)) and _CUBLAS not in os.environ:  # or a matrix product raises
            os.environ[_CUBLAS] = ":4096:8"
            undo.callback(os.environ.pop, _CUBLAS, None)
        # The compiler then chooses no reduction by timing it. Importing it now would take seconds.
        undo.callback(
            when_imported("torch._inductor.config", lambda c: assign(c, "deterministic", True))
        )
        yield


@contextlib.contextmanager
def cudnn_assignments_go_to(flag: str, setter: Callable[[Any], None]) -> Iterator[None]:
    """`torch.backends.cudnn.<flag> = value` calls `setter` instead, where that can be arranged."""
    descriptor: Any = vars(type(torch.backends.cudnn)).get(flag)
    with contextlib.ExitStack() as undo:
        if hasattr(descriptor, "setter"):
            undo.callback(setattr, descriptor, "setter", descriptor.setter)
            descriptor.setter = setter
        yield


def line_that_allows_tf32() -> str | None:
    """How a script for this torch says that matrix products may use TF32, if they may now."""
    matmul = torch.backends.cuda.matmul
    if torch_is_older((2, 9)):
        return "torch.backends.cuda.matmul.allow_tf32 = True" if matmul.allow_tf32 else None
    is_allowed = matmul.fp32_precision == "tf32"
    return 'torch.backends.cuda.matmul.fp32_precision = "tf32"' if is_allowed else None
