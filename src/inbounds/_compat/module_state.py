"""What an `nn.Module` holds itself, read without running any of its code.

The public fall-backs go through methods that a subclass may override, and give a submodule that has
two names only once.
"""

import functools
from collections.abc import Callable, Collection, Mapping
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook
from torch.utils.hooks import RemovableHandle

from inbounds._compat.probe import private

SHOWS_KEYWORDS = "with_kwargs" in signature(register_module_forward_hook).parameters

_EMPTY = nn.Module()
# The attributes that every module has, whatever this release calls them.
BOOKKEEPING = frozenset(vars(_EMPTY))


def _modules_have(attribute: str) -> bool:
    return private(f"{__name__}:_EMPTY.{attribute}") is not None


_HAS_PARAMETERS = _modules_have("_parameters")
_HAS_BUFFERS = _modules_have("_buffers")
_HAS_SUBMODULES = _modules_have("_modules")
_HAS_NON_PERSISTENT = _modules_have("_non_persistent_buffers_set")
_HAS_HOOKS = _modules_have("_forward_pre_hooks")


def parameters(module: nn.Module) -> Mapping[str, Tensor | None]:
    if _HAS_PARAMETERS:
        return module._parameters
    return dict(module.named_parameters(recurse=False, remove_duplicate=False))


def buffers(module: nn.Module) -> Mapping[str, Tensor | None]:
    if _HAS_BUFFERS:
        return module._buffers
    return dict(module.named_buffers(recurse=False, remove_duplicate=False))


def submodules(module: nn.Module) -> Mapping[str, nn.Module | None]:
    return module._modules if _HAS_SUBMODULES else dict(module.named_children())


def non_persistent_buffers(module: nn.Module) -> Collection[str]:
    if _HAS_NON_PERSISTENT:
        return module._non_persistent_buffers_set
    names = set(buffers(module))
    return names and names - module.state_dict(keep_vars=True).keys()


def recomputed_attributes(module: nn.Module) -> Collection[str | None]:
    """Those that weight_norm, spectral_norm or pruning set anew before every call."""
    if _HAS_HOOKS:
        hooks = module._forward_pre_hooks.values()
        return {getattr(hook, key, None) for hook in hooks for key in ("name", "_tensor_name")}
    # Each of them keeps the original as a parameter with a documented suffix.
    originals = [name for name in parameters(module) if name.endswith(("_orig", "_v"))]
    return {name.rpartition("_")[0] for name in originals}


def after_every_forward(
    hook: Callable[[nn.Module, Any, dict[str, Any], Any], None],
) -> RemovableHandle:
    """Call `hook(module, args, kwargs, output)` from now on. If a call raised, its output is None.

    An older release does not show such a hook the keyword arguments.
    """
    options = {"with_kwargs": True} if SHOWS_KEYWORDS else {}

    def after(module: nn.Module, args: Any, *rest: Any) -> None:
        hook(module, args, rest[0] if len(rest) == 2 else {}, rest[-1])

    return register_module_forward_hook(after, always_call=True, **options)


def except_in_exports(register: Callable[[], RemovableHandle]) -> None:
    """Register a hook for every module, but take it off while `torch.export.export` runs.

    A strict export fails if there is any such hook, whatever the hook does.
    """
    export, handles = torch.export.export, [register()]

    @functools.wraps(export)
    def without_the_hook(*args: Any, **kwargs: Any) -> Any:
        if not handles:  # an export inside another
            return export(*args, **kwargs)
        handles.pop().remove()
        try:
            return export(*args, **kwargs)
        finally:
            handles.append(register())

    torch.export.export = without_the_hook
