"""The four ways in which Python reaches a kernel, each turned into a `Call` or a taken pointer."""

import functools
import inspect
import mmap
import re
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader
from types import BuiltinFunctionType, ModuleType
from typing import Any

import torch
import torch.utils.dlpack
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from inbounds._base.imports import when_imported
from inbounds.diagnose.probe.calls import EXTENSION, OPERATOR, PYTORCH, TRITON, Call

OnCall = Callable[[Call], Any]


def install(on_call: OnCall, on_pointer: Callable[[Tensor], Tensor]) -> None:
    """For the rest of this process's life."""
    _watch_operators(on_call)
    _watch_composites(on_call)
    _watch_extensions(on_call)
    when_imported("triton.runtime.jit", functools.partial(_watch_triton, on_call))
    for owner, name in (
        (Tensor, "data_ptr"), (Tensor, "__dlpack__"), (torch.utils.dlpack, "to_dlpack"),
    ):  # fmt: skip
        setattr(owner, name, _taking_pointer(getattr(owner, name), on_pointer))


@functools.cache
def _name_of(operator: Any) -> str:
    return operator.name().split(".")[0]


def _watch_operators(on_call: OnCall) -> None:
    class Mode(TorchDispatchMode):
        supports_higher_order_operators = True

        @classmethod
        def _should_skip_dynamo(cls) -> bool:  # compilation is off, and importing it is slow
            return False

        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if not isinstance(func, torch._ops.OpOverload):
                return func(*args, **(kwargs or {}))
            return on_call(Call(_name_of(func), OPERATOR, func, args, kwargs or {}, func))

    Mode().__enter__()


def _watch_composites(on_call: OnCall) -> None:
    """An extension's operator that names no backend runs before any dispatch mode is asked."""

    @functools.cache
    def composite(target: Any) -> Any:
        packet = isinstance(target, torch._ops.OpOverloadPacket)
        operator = getattr(target, target.overloads()[0]) if packet else target
        key = torch._C.DispatchKey.CompositeImplicitAutograd
        foreign = operator.namespace not in PYTORCH
        return operator if foreign and operator.has_kernel_for_dispatch_key(key) else None

    def watching(invoke: Callable[..., Any]) -> Callable[..., Any]:
        def watched(target: Any, /, *args: Any, **kwargs: Any) -> Any:
            if (operator := composite(target)) is None:
                return invoke(target, *args, **kwargs)
            function = functools.partial(invoke, target)
            return on_call(Call(_name_of(operator), OPERATOR, function, args, kwargs, operator))

        return watched

    for kind in (torch._ops.OpOverload, torch._ops.OpOverloadPacket):
        kind.__call__ = watching(kind.__call__)  # type: ignore[method-assign]


def _watch_extensions(on_call: OnCall) -> None:
    execute = ExtensionFileLoader.exec_module

    def execute_and_wrap(loader: ExtensionFileLoader, module: ModuleType) -> None:
        execute(loader, module)
        if not module.__name__.startswith(("torch.", "functorch.")) and _links_torch(loader.path):
            _wrap_members(module, module.__name__, on_call)

    ExtensionFileLoader.exec_module = execute_and_wrap  # type: ignore[assignment]


def _links_torch(path: str) -> bool:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(b"libtorch_python.so") >= 0


def _wrap_members(owner: Any, prefix: str, on_call: OnCall) -> None:
    for name, member in list(vars(owner).items()):
        if name.startswith(("__", "_pybind")) and name != "__call__":
            continue
        if isinstance(member, BuiltinFunctionType) or type(member).__name__ == "instancemethod":
            setattr(owner, name, _watched(getattr(owner, name), f"{prefix}.{name}", on_call))
        elif isinstance(owner, ModuleType) and (
            (inspect.isclass(member) and type(member).__name__ == "pybind11_type")
            or (inspect.ismodule(member) and member.__name__.startswith(f"{prefix}."))
        ):
            _wrap_members(member, f"{prefix}.{name}", on_call)


def _watched(function: Callable[..., Any], name: str, on_call: OnCall) -> Callable[..., Any]:
    # pybind11 starts a docstring with the signature.
    parameters = re.findall(r"[(,] ?(\w+): ", (function.__doc__ or "").partition("\n")[0])

    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        return on_call(Call(name, EXTENSION, function, args, kwargs, None, parameters))

    return watched


def _watch_triton(on_call: OnCall, jit: Any) -> None:
    with_grid = jit.KernelInterface.__getitem__

    def watched(kernel: Any, grid: Any) -> Callable[..., Any]:
        function = kernel
        while hasattr(function, "fn"):  # through autotuners and heuristics
            function = function.fn
        launch = with_grid(kernel, grid)
        return lambda *args, **kwargs: on_call(
            Call(function.__name__, TRITON, launch, args, kwargs, None, kernel.arg_names)
        )

    jit.KernelInterface.__getitem__ = watched


def _taking_pointer(
    function: Callable[..., Any], on_pointer: Callable[[Tensor], Tensor]
) -> Callable[..., Any]:
    @functools.wraps(function)
    def take(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        return function(on_pointer(tensor), *args, **kwargs)

    return take
