"""Set cuDNN's and PyTorch's global flags from inside someone else's program.

The public setters are the fall-backs. They are slower, `torch.use_deterministic_algorithms` also
imports the compiler and changes its settings, and a script may have frozen cuDNN's.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator

import torch

from inbounds._compat.probe import private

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
