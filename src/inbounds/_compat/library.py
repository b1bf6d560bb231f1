"""Putting a kernel of ours in front of the one that PyTorch's dispatcher has for an operator."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from inbounds._compat.probe import private

_destroy = private("torch.library:Library._destroy")


@contextmanager
def overriding(operator: str, dispatch_key: str, kernel: Callable[..., Any]) -> Iterator[None]:
    """Register `kernel(keyset, *arguments)` for an operator such as "aten::cumsum", for a while."""
    library = torch.library.Library(operator.partition("::")[0], "IMPL")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            library.impl(operator, kernel, dispatch_key, with_keyset=True, allow_override=True)
        yield
    finally:
        if _destroy is not None:
            _destroy(library)
        del library  # the public way: a library's kernels go when it is collected
