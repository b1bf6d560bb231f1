"""Intercept every operator and Triton launch of a process, for the rest of its life.

There is no public way to do that. So each function returns whether it could, and the caller must
not claim to have seen what it could not.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import torch

from inbounds._compat.probe import private

# A handler gets what is being called, a function that makes the call, and the call's arguments.
Handler = Callable[[Any, Callable[..., Any], Sequence[Any], Mapping[str, Any]], Any]

_DISPATCH_MODE = private("torch.utils._python_dispatch:TorchDispatchMode")
_COMPOSITE_KEY = private("torch._C:DispatchKey.CompositeImplicitAutograd")
_OVERLOAD = private("torch._ops:OpOverload", type(torch.ops.aten.add.Tensor))
_PACKET = private("torch._ops:OpOverloadPacket", type(torch.ops.aten.add))


def intercept_operators(handler: Handler) -> Callable[[], object] | None:
    """Every operator that reaches the dispatcher, in this thread and in autograd's.

    Returns a function that ends that. A thread must call it before it ends: C++ would otherwise
    need the interpreter afterwards, which may be shutting down.
    """
    if _DISPATCH_MODE is None:
        return None

    class Mode(_DISPATCH_MODE):  # type: ignore[valid-type, misc]
        supports_higher_order_operators = True

        @classmethod
        def _should_skip_dynamo(cls) -> bool:  # compilation is off, and importing it is slow
            return False

        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if not isinstance(func, _OVERLOAD):
                return func(*args, **(kwargs or {}))
            return handler(func, func, args, kwargs or {})

    mode = Mode()
    mode.__enter__()
    return functools.partial(mode.__exit__, None, None, None)


def intercept_composites(handler: Handler, wanted: Callable[[Any], bool]) -> bool:
    """The `wanted` operators that name no backend. They run before any dispatch mode is asked."""
    if _COMPOSITE_KEY is None:
        return False

    @functools.cache
    def composite(target: Any) -> Any:
        operator = getattr(target, target.overloads()[0]) if isinstance(target, _PACKET) else target
        if wanted(operator) and operator.has_kernel_for_dispatch_key(_COMPOSITE_KEY):
            return operator
        return None

    def intercepting(invoke: Callable[..., Any]) -> Callable[..., Any]:
        def intercepted(target: Any, /, *args: Any, **kwargs: Any) -> Any:
            operator = composite(target)
            if operator is None:
                return invoke(target, *args, **kwargs)
            return handler(operator, functools.partial(invoke, target), args, kwargs)

        return intercepted

    for kind in (_OVERLOAD, _PACKET):
        kind.__call__ = intercepting(kind.__call__)
    return True


def intercept_launches(handler: Handler, triton: ModuleType) -> bool:
    """Every `kernel[grid](...)`."""
    exported = getattr(triton, "KernelInterface", None)
    interface = private("triton.runtime.jit:KernelInterface", exported)
    with_grid = getattr(interface, "__getitem__", None)
    if with_grid is None:
        return False

    def intercepted(kernel: Any, grid: Any) -> Callable[..., Any]:
        launch = with_grid(kernel, grid)
        return lambda *args, **kwargs: handler(kernel, launch, args, kwargs)

    interface.__getitem__ = intercepted
    return True


def kernel_name(kernel: Any) -> str:
    while hasattr(kernel, "fn"):  # through autotuners and heuristics
        kernel = kernel.fn
    return getattr(kernel, "__name__", type(kernel).__name__)


def kernel_parameters(kernel: Any) -> Sequence[str]:
    """Their names, or none if Triton does not tell."""
    return getattr(kernel, "arg_names", ())
