"""Safe, bit-for-bit repeatable replacements for PyTorch operators.

Importing this package does not import torch. Each public name is loaded when it is first used.

PYTEST_DONT_REWRITE: pytest would otherwise warn when it is started under one of our commands.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from inbounds._base.errors import ArgumentError
from inbounds._base.imports import when_imported
from inbounds._base.moved import MOVED, MovedModules

if TYPE_CHECKING:
    from inbounds import diagnose
    from inbounds.ops.dcnv4.function import DCNv4Function, dcnv4
    from inbounds.ops.dcnv4.module import DCNv4
    from inbounds.ops.dcnv4.v3_function import dcnv3
    from inbounds.ops.dcnv4.v3_module import DCNv3
    from inbounds.ops.deform_conv2d.function import deform_conv2d
    from inbounds.ops.deform_conv2d.module import DeformConv2d
    from inbounds.ops.grid_sample.function import grid_sample
    from inbounds.ops.ms_deform_attn.function import ms_deform_attn
    from inbounds.ops.ms_deform_attn.module import FlashDeformAttn, MSDeformAttn
    from inbounds.ops.sparse_grid.module import (
        BoundedSparseDenseGrid,
        SparseDenseGrid,
        UnBoundedSparseDenseGrid,
    )
    from inbounds.patching.determinism import deterministic
    from inbounds.patching.switch import Patch, patch

__version__ = "0.2.0"
__all__ = [
    "ArgumentError",
    "BoundedSparseDenseGrid",
    "DCNv3",
    "DCNv4",
    "DCNv4Function",
    "DeformConv2d",
    "FlashDeformAttn",
    "MSDeformAttn",
    "Patch",
    "SparseDenseGrid",
    "UnBoundedSparseDenseGrid",
    "dcnv3",
    "dcnv4",
    "deform_conv2d",
    "deterministic",
    "diagnose",
    "grid_sample",
    "ms_deform_attn",
    "patch",
]

_SUBMODULES = {
    "inbounds.diagnose",
    "inbounds.ops",
    "inbounds.patching",
    "inbounds.remedies",
    *MOVED,
}


def __getattr__(name: str) -> Any:
    if f"inbounds.{name}" in _SUBMODULES:
        return importlib.import_module(f"inbounds.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'inbounds' has no attribute {name!r}")
    if name in ("Patch", "patch"):
        value = getattr(importlib.import_module("inbounds.patching.switch"), name)
    elif name == "deterministic":
        value = importlib.import_module("inbounds.patching.determinism").deterministic
    else:
        value = _load_operators()[name]
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext inbounds` calls. It adds `%%diagnose`."""
    importlib.import_module("inbounds.frontends.magic").register(shell)


def _load_operators(torch: object = None) -> dict[str, Any]:
    public = importlib.import_module("inbounds.ops").load()
    globals().update(public)
    return public


sys.meta_path.append(MovedModules())
# A saved exported program looks for `torch.ops.inbounds` after nothing more than this import, so
# the operators are registered as soon as torch is there. That may be in the middle of importing one
# of our own modules. So each package that an operator needs imports torch before anything else.
when_imported("torch", _load_operators)
