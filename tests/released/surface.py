"""The public surface of whichever `inbounds` is on the path, as plain data."""

import contextlib
import dataclasses
import enum
import inspect
import io
import re

import inbounds.cli
import torch

import inbounds
import inbounds.diagnose

COMMANDS = ("run", "diagnose")


def shown(default):
    return "a function" if inspect.isfunction(default) else repr(default)


def parameters(function):
    """Each as "KIND name" or "KIND name=default"."""
    return [
        f"{p.kind.name} {p.name}" + ("" if p.default is p.empty else f"={shown(p.default)}")
        for p in inspect.signature(function).parameters.values()
    ]


def members(kind):
    """The public names that the package's own classes give to this one."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("inbounds")]
    names = {name for base in ours for name in vars(base) if not name.startswith("_")}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    return sorted(names)


def signatures():
    """For each public name and member, its parameters, or None if it is not called."""
    found = {}
    for package in (inbounds, inbounds.diagnose):
        for name in package.__all__:
            value, path = getattr(package, name), f"{package.__name__}.{name}"
            found[path] = parameters(value) if inspect.isfunction(value) else None
            if not inspect.isclass(value):
                continue
            if inspect.isfunction(value.__init__) and not issubclass(value, enum.Enum):
                found[path] = parameters(value.__init__)
            for member in members(value):
                method = getattr(value, member, None)
                found[f"{path}.{member}"] = (
                    parameters(method) if inspect.isfunction(method) else None
                )
    return found


def homes():
    """The module that defines each public function and class, which is what a pickle names."""
    return {
        f"{package.__name__}.{name}": getattr(package, name).__module__
        for package in (inbounds, inbounds.diagnose)
        for name in package.__all__
        if name != "diagnose" or package is inbounds.diagnose
    }


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        inbounds.cli.main([command, "--help"])
    return sorted(set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", printed.getvalue())))


def schemas():
    every = torch._C._jit_get_all_schemas()
    return {s.name: str(s) for s in sorted(every, key=str) if s.name.startswith("inbounds::")}


def surface():
    return {
        "signatures": signatures(),
        "homes": homes(),
        "flags": {command: flags(command) for command in COMMANDS},
        "schemas": schemas(),
    }
