"""The source of a Triton kernel, and of all that it uses."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from typing import Any

from inbounds._compat import triton_launches
from inbounds.diagnose.repro.spelling import Unspellable, literal


class KernelSource:
    def __init__(self, kernel: Callable[..., Any]) -> None:
        self.imports = ["import triton"]
        self.definitions: list[str] = []
        self._bound: dict[str, object] = {}
        self._define(kernel)

    def _define(self, function: Callable[..., Any]) -> None:
        """Without its decorators, since the launch is spelled with what they chose."""
        if not self._bind(function.__name__, function):
            return
        source = textwrap.dedent(inspect.getsource(function))
        definition: Any = ast.parse(source).body[0]
        definition.decorator_list = []

        nodes = [node for node in ast.walk(definition) if isinstance(node, ast.Name)]
        scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
        for name in dict.fromkeys(node.id for node in nodes):
            if name in scope and name not in function.__code__.co_varnames:
                self._provide(name, scope[name])

        lines = source.splitlines()[definition.lineno - 1 :]
        self.definitions.append("\n".join(["@triton.jit", *lines]))

    def _provide(self, name: str, value: Any) -> None:
        function = triton_launches.function_of(value)
        defined = function or value
        home = value.__name__ if inspect.ismodule(value) else getattr(defined, "__module__", "")
        is_installed = str(home).partition(".")[0] in ("triton", "math")

        if function and not is_installed:
            self._define(function)
            if name != function.__name__ and self._bind(name, function):
                self.definitions.append(f"{name} = {function.__name__}")
        elif not self._bind(name, value):
            return
        elif is_installed and inspect.ismodule(value):
            self.imports.append(f"import {home}" + f" as {name}" * (name != home))
        elif is_installed and inspect.isroutine(defined):
            self.imports.append(f"from {home} import {defined.__name__} as {name}")
        else:
            self.definitions.append(f"{name} = {literal(value, {})}")

    def _bind(self, name: str, value: object) -> bool:
        """Whether the name is new."""
        is_new = name not in self._bound
        if self._bound.setdefault(name, value) is not value:
            raise Unspellable(f"the kernel's helpers use `{name}` for two different things")
        return is_new
