"""The choice between kernels and plain PyTorch, for the methods that have no gradient."""

import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType

import torch
from torch import Tensor

from inbounds.runtime.backends import Backend, uses_triton


@contextmanager
def implementation(
    family: str, backend: Backend, tensors: Sequence[Tensor]
) -> Iterator[ModuleType]:
    """`<family>_kernels` or `<family>_reference`, which have the same functions."""
    kind = "kernels" if uses_triton(backend, tensors) else "reference"
    with torch.cuda.device_of(tensors[0]):
        yield importlib.import_module(f"inbounds.ops.sparse_grid.{family}_{kind}")
