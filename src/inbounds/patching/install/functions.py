"""Routing a function or a method."""

import functools
import inspect
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any

import torch
from torch.fx import Proxy

from inbounds._base.imports import when_imported
from inbounds.patching.install import redirect
from inbounds.patching.install.counts import count_routed_call, counting
from inbounds.patching.install.stand_ins import is_stand_in
from inbounds.patching.rows import FunctionRoute, resolve
from inbounds.runtime.exporting import is_exported


def install(
    route: FunctionRoute, changes: ExitStack, announce: Callable[[str], None]
) -> Callable[[], None]:
    """Route the function at each import of its module. Returns a way to stop waiting for those."""
    module_name, _, path = route.target.partition(":")
    label = route.label or f"{module_name}.{path}"
    *classes, attribute = path.split(".")

    def refuse(reason: str) -> None:
        if not route.optional:
            raise RuntimeError(
                f"{label} {reason}, so inbounds cannot patch it. Has something else replaced it?"
            )

    def replace(module: ModuleType) -> None:
        if is_stand_in(module_name):
            return None
        try:
            owner = functools.reduce(getattr, classes, module)
            theirs = getattr(owner, attribute)
        except AttributeError:
            return refuse("is missing")
        ours = resolve(route.ours)
        if redirect.is_router(theirs):  # a reload that kept the class
            return announce(label)
        function = inspect.unwrap(theirs, stop=redirect.is_redirected)
        if not (inspect.isfunction(function) and _has_own_code(owner, attribute)):
            redirect.attribute(owner, attribute, _router(route, ours, theirs), changes)
        elif not redirect.is_redirected(function):
            takes, expected = _parameters(function, ours)
            if takes != expected:
                return refuse(f"takes {takes}, but {expected} was expected")
            redirect.code(function, functools.partial(_router, route, ours), changes)
        return announce(label)

    return when_imported(module_name, replace, again=True)


def _has_own_code(owner: object, attribute: str) -> bool:
    """An inherited method's code is the base class's too, and must stay as it is."""
    return attribute in vars(owner) and not isinstance(vars(owner)[attribute], classmethod)


def _parameters(
    theirs: Callable[..., Any], ours: Callable[..., Any]
) -> tuple[list[str], list[str]]:
    """The names of each one's parameters, without our own options, such as `backend`."""
    takes = list(inspect.signature(theirs).parameters)
    expected = [
        name
        for name, parameter in inspect.signature(ours).parameters.items()
        if name in takes or parameter.kind is not parameter.KEYWORD_ONLY
    ]
    return takes, expected


def _router(
    route: FunctionRoute, ours: Callable[..., Any], original: Callable[..., Any]
) -> Callable[..., Any]:
    name = route.name
    if route.when is None:
        return counting(name, ours)
    when, needs_flag = resolve(route.when), route.only_deterministic

    def router(*args: Any, **kwargs: Any) -> Any:
        if needs_flag and not torch.are_deterministic_algorithms_enabled():
            return original(*args, **kwargs)
        for argument in (*args, *kwargs.values()) if kwargs else args:
            if isinstance(argument, Proxy):  # fx is recording the call
                return original(*args, **kwargs)
        if not when(*args, **kwargs) or is_exported():
            return original(*args, **kwargs)
        count_routed_call(name)
        return ours(*args, **kwargs)

    return router
