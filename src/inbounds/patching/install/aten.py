"""Routing an operator of PyTorch's dispatcher."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any

import torch

from inbounds._base.imports import when_imported
from inbounds._compat.compiler import never_compiled
from inbounds._compat.library import overriding
from inbounds.patching.install.counts import count_routed_call
from inbounds.patching.rows import AtenRoute, resolve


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
            original = torch.library.get_kernel(route.target, route.dispatch_key)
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


def _kernel(route: AtenRoute, original: Any) -> Callable[..., Any]:
    name, ours, thread = route.name, resolve(route.ours), _PerThread()
    when = None if route.when is None else resolve(route.when)

    def kernel(keyset: torch.DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
        if thread.inside_ours or not (when is None or when(*args, **kwargs)):
            # Straight to the captured kernel. The dispatcher would only send the call here again.
            return original.call_boxed(keyset, *args, **kwargs)
        count_routed_call(name)
        thread.inside_ours = True
        try:
            return ours(*args, **kwargs)
        finally:
            thread.inside_ours = False

    return never_compiled(kernel)
