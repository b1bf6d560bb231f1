"""Routing an operator of PyTorch's dispatcher."""

import functools
import threading
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any

import torch

from inbounds._base.imports import when_imported
from inbounds._compat.compiler import never_compiled
from inbounds._compat.library import original_kernel, overriding
from inbounds._compat.operators import operator_named
from inbounds.aten.fallback import on_the_cpu
from inbounds.patching.install.counts import count_routed_call
from inbounds.patching.rows import AtenRoute, resolve
from inbounds.runtime.backends import has_kernels

_is_deterministic = torch.are_deterministic_algorithms_enabled


class _PerThread(threading.local):
    inside_ours = False


def install(
    route: AtenRoute, changes: ExitStack, announce: Callable[[str], None]
) -> Callable[[], None]:
    """Route the operator once its library is imported. Returns a way to stop waiting for that."""
    is_routed = False

    def replace(library: ModuleType) -> None:
        nonlocal is_routed
        if is_routed:  # the library was reloaded, which leaves its operators as they are
            return
        try:
            original = original_kernel(route.target, route.dispatch_key)
        except RuntimeError as error:
            if route.optional:
                return
            raise RuntimeError(
                f"{route.target} has no {route.dispatch_key} kernel here, so inbounds cannot patch "
                f"it. Pass skip={route.name!r}."
            ) from error
        kernel = _kernel(route, original)
        changes.enter_context(overriding(route.target, route.dispatch_key, kernel))
        is_routed = True
        announce(route.target)

    return when_imported(route.library, replace)


def _kernel(route: AtenRoute, original: Callable[..., Any]) -> Callable[..., Any]:
    name, thread = route.name, _PerThread()
    needs_flag, needs_triton = route.only_deterministic, route.without_triton != "ours"
    # Not before the first call that needs them, because they may import Triton.
    resolved = functools.cache(resolve)

    def kernel(keyset: object, /, *args: Any, **kwargs: Any) -> Any:
        ours: Callable[..., Any] | None = None
        if not thread.inside_ours and (not needs_flag or _is_deterministic()):
            if needs_triton and not has_kernels(args[0]):
                if route.without_triton == "cpu" and not args[0].is_cpu:
                    ours = functools.partial(on_the_cpu, operator_named(route.target))
            elif route.when is None or resolved(route.when)(*args, **kwargs):
                ours = resolved(route.ours)
        if ours is None:
            # Straight to the captured kernel. The dispatcher would only send the call here again.
            return original(keyset, *args, **kwargs)

        count_routed_call(name)
        if route.only_checks:
            ours(*args, **kwargs)
            return original(keyset, *args, **kwargs)

        thread.inside_ours = True
        try:
            return ours(*args, **kwargs)
        finally:
            thread.inside_ours = False

    return never_compiled(kernel)
