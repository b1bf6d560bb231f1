"""`patch()`: apply every route, and take them all back."""

import contextlib
import inspect
import sys
import threading
import types
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, Self

import torch

from inbounds._base.imports import when_imported
from inbounds.ops.dcnv4.function import DCNv4Function
from inbounds.patching import routes
from inbounds.patching.stand_in import StandIn, is_stand_in

_lock = threading.RLock()
_holders: list["Patch"] = []
_undo = contextlib.ExitStack()
_patched: list[str] = []


class Patch:
    """What :func:`patch` returns. It prints as a list of what is patched."""

    @property
    def patched(self) -> tuple[str, ...]:
        """The upstream names that are routed now. A library joins them when it is imported."""
        stood_in = ["DCNv4 (stand-in)"] * is_stand_in(sys.modules.get("DCNv4"))
        return (*_patched, *stood_in)

    def undo(self) -> None:
        """Let go. Upstream's code comes back once every other :func:`patch` has been undone too."""
        with _lock:
            if self in _holders:
                _holders.remove(self)
                if not _holders:
                    _undo.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        return f"inbounds patches: {', '.join(self.patched) or 'none'}"


def patch() -> Patch:
    """Route upstream's sampling operators to this package, for the whole process.

    Call it once, or use it in a ``with`` statement. Calling it again changes nothing. It imports
    no library itself: each is patched now if it has been imported, and otherwise when it is.
    """
    with _lock:
        if not _holders:
            try:
                _apply()
            except BaseException:
                _undo.close()
                raise
        _holders.append(handle := Patch())
        return handle


def _apply() -> None:
    _undo.callback(_patched.clear)
    _undo.callback(_forget_compiled)
    _forget_compiled()
    # torch.compile's disk cache knows F.grid_sample by name, and would hand back upstream's graph.
    config = torch.compiler.config
    _undo.callback(setattr, config, "cache_key_tag", config.cache_key_tag)
    config.cache_key_tag += "+inbounds"

    sys.meta_path.insert(0, stand_in := StandIn())
    _undo.callback(stand_in.remove)
    for module, action in (
        ("torch.nn.functional", partial(_swap_code, "grid_sample", routes.grid_sample_entry)),
        (
            "torchvision.ops.deform_conv",
            partial(_swap_code, "deform_conv2d", routes.deform_conv2d_entry),
        ),
        ("DCNv4.functions.dcnv4_func", _route_dcnv4),
        ("ash.grid", _correct_ash),
    ):
        _undo.callback(when_imported(module, action))


def _forget_compiled() -> None:
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.reset()


def _swap_code(name: str, entry: Callable[..., Any], module: ModuleType) -> None:
    function = inspect.unwrap(getattr(module, name))
    theirs, ours = (list(inspect.signature(f).parameters) for f in (function, entry))
    if theirs != ours:
        raise RuntimeError(
            f"{module.__name__}.{name} takes {theirs}, but {ours} was expected, so inbounds cannot "
            "patch it. Has something else replaced it?"
        )
    copy = types.FunctionType(function.__code__, function.__globals__, name, function.__defaults__)
    copy.__annotations__, copy.__module__ = function.__annotations__, function.__module__
    routes.upstream[name] = copy
    _replace(function, "__code__", entry.__code__)
    _replace(function, "__prepare_scriptable__", lambda: copy)  # TorchScript keeps upstream's
    _patched.append(f"{module.__name__}.{name}")


def _route_dcnv4(module: ModuleType) -> None:
    if module.DCNv4Function is not DCNv4Function:
        _replace(module.DCNv4Function, "apply", staticmethod(DCNv4Function.apply))
        _patched.append("DCNv4.DCNv4Function.apply")


def _correct_ash(module: ModuleType) -> None:
    if hasattr(module, "SparseDenseGrid"):  # other packages are called ash too
        _replace(module.SparseDenseGrid, "query", routes.ash_query)
        _patched.append("ash.SparseDenseGrid.query")


def _replace(owner: object, name: str, value: object) -> None:
    if name in vars(owner) or name == "__code__":
        _undo.callback(setattr, owner, name, vars(owner).get(name, getattr(owner, name)))
    else:
        _undo.callback(delattr, owner, name)
    setattr(owner, name, value)
