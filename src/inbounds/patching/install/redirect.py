"""Two ways to send a function's calls to another, the router, and to take that back."""

import contextlib
import inspect
import linecache
import weakref
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

# What redirected code calls. An entry outlives its undoing, since a call may still be under way.
ROUTERS: dict[str, Callable[..., Any]] = {}

_FILE = "<inbounds route to "
# The new code runs among upstream's globals, so it imports what it needs. Python requires it to
# close over the same variables as the old code, such as `__class__` in a method that uses super().
_SOURCE = """\
def enclosing({closure}):
    def redirected{signature}:
        {declaration}
        from inbounds.patching.install.redirect import ROUTERS
        return ROUTERS[{key!r}]({arguments})
    return redirected
"""
_attribute_routers: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()


def code(
    function: Any,
    router_for: Callable[[Callable[..., Any]], Callable[..., Any]],
    undo: contextlib.ExitStack,
) -> None:
    """Swap a Python function's code, which reaches every name that was ever bound to it.

    `router_for` gets an untouched copy of the function, and returns the router.
    """
    original = _copy(function)
    key = f"{function.__module__}.{function.__qualname__} at {id(function):#x}"
    ROUTERS[key] = router_for(original)
    undo.callback(setattr, function, "__code__", function.__code__)
    function.__code__ = _code_that_calls(key, original)
    # TorchScript compiles the original: it asks a function for it, and unwraps a method.
    _set(function, "__prepare_scriptable__", lambda: original, undo)
    _set(function, "__wrapped__", original, undo)


def attribute(
    owner: Any, name: str, router: Callable[..., Any], undo: contextlib.ExitStack
) -> None:
    """Replace an attribute of a class or module, for a function that has no code of its own."""
    takes_no_self = isinstance(
        inspect.getattr_static(owner, name, None), staticmethod | classmethod
    )
    _attribute_routers.add(router)
    _set(owner, name, staticmethod(router) if takes_no_self else router, undo)


def is_redirected(function: object) -> bool:
    """Whether `code` has swapped this function's code."""
    return inspect.isfunction(function) and function.__code__.co_filename.startswith(_FILE)


def is_router(function: object) -> bool:
    """Whether `attribute` put this function where it is."""
    return inspect.isfunction(function) and function in _attribute_routers


def _copy(function: FunctionType) -> FunctionType:
    copy = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    for name in ("__kwdefaults__", "__annotations__", "__module__", "__qualname__"):
        setattr(copy, name, getattr(function, name))
    return copy


def _code_that_calls(key: str, original: FunctionType) -> CodeType:
    """Code with the original's parameters. Their defaults belong to the function, and stay."""
    parameters = [
        parameter.replace(default=parameter.empty, annotation=parameter.empty)
        for parameter in inspect.signature(original).parameters.values()
    ]
    closure = ", ".join(original.__code__.co_freevars)
    source = _SOURCE.format(
        closure=closure,
        declaration=f"nonlocal {closure}" if closure else "",
        signature=inspect.Signature(parameters),
        key=key,
        arguments=", ".join(
            f"{p.name}={p.name}" if p.kind is p.KEYWORD_ONLY else str(p) for p in parameters
        ),
    )
    file = f"{_FILE}{key}>"
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)  # for tracebacks
    scope: dict[str, Any] = {}
    exec(compile(source, file, "exec"), scope)
    redirected = scope["enclosing"](*original.__code__.co_freevars)
    return redirected.__code__.replace(co_name=original.__code__.co_name)


def _set(owner: Any, name: str, value: object, undo: contextlib.ExitStack) -> None:
    own, before = name in vars(owner), vars(owner).get(name)
    setattr(owner, name, value)

    @undo.callback
    def restore() -> None:
        if vars(owner).get(name) is not value:  # a reload, say, has put something newer there
            return
        if own:
            setattr(owner, name, before)
        else:
            delattr(owner, name)
