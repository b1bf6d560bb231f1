"""Wrap the functions and methods of compiled extensions that link to PyTorch."""

import functools
import inspect
import mmap
import re
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader
from types import BuiltinFunctionType, ModuleType
from typing import Any

from inbounds.diagnose.model.findings import EXTENSION
from inbounds.diagnose.probe.calls import Call

OnCall = Callable[[Call], Any]

TORCH_LIBRARIES = (b"libtorch_python.", b"torch_python.dll")

files: dict[str, str] = {}  # of each that is wrapped, by its module's name


def watch_extensions(on_call: OnCall) -> None:
    """Those that are imported from now on."""
    execute = ExtensionFileLoader.exec_module

    def execute_and_wrap(loader: ExtensionFileLoader, module: ModuleType) -> None:
        execute(loader, module)
        if not module.__name__.startswith(("torch.", "functorch.")) and _links_torch(loader.path):
            files[module.__name__] = loader.path
            _wrap_members(module, module.__name__, on_call)

    ExtensionFileLoader.exec_module = execute_and_wrap  # type: ignore[assignment]


def _links_torch(path: str) -> bool:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return any(data.find(name) >= 0 for name in TORCH_LIBRARIES)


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
        return on_call(Call(name, EXTENSION, function, args, kwargs, parameters=parameters))

    return watched
