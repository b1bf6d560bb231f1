"""Putting a kernel of ours in front of the one that PyTorch's dispatcher has for an operator."""

import functools
import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch

from inbounds._compat.compiler import never_compiled
from inbounds._compat.operators import operator_named
from inbounds._compat.probe import private

Kernel = Callable[..., Any]  # `kernel(keyset, *arguments)`

# Older releases cannot hand out the kernel that they have. Ours then goes one key above it.
CAN_CAPTURE = hasattr(torch.library, "get_kernel")
_ABOVE_EVERY_BACKEND = "BackendSelect"
_HAS_ALLOW_OVERRIDE = "allow_override" in inspect.signature(torch.library.Library.impl).parameters

_destroy = private("torch.library:Library._destroy")
_Key = private("torch._C:DispatchKey")

# By operator: its kernels by dispatch key, the latest last, and what takes its registration back.
_from_above: dict[str, tuple[dict[str, list[Kernel]], ExitStack]] = {}


def original_kernel(operator: str, dispatch_key: str) -> Kernel:
    """PyTorch's own, for an operator such as "aten::cumsum". Raises RuntimeError if it has none."""
    if CAN_CAPTURE:
        return torch.library.get_kernel(operator, dispatch_key).call_boxed
    if operator in _from_above and (earlier := _from_above[operator][0].get(dispatch_key)):
        return earlier[-1]
    try:
        return operator_named(operator).redispatch
    except AttributeError as error:
        raise RuntimeError(str(error)) from error


def overriding(operator: str, dispatch_key: str, kernel: Kernel) -> AbstractContextManager[None]:
    """For a while, `kernel` gets the calls that would have gone to `original_kernel`."""
    register = _registered if CAN_CAPTURE else _registered_above
    return register(operator, dispatch_key, kernel)


@contextmanager
def _registered(operator: str, dispatch_key: str, kernel: Kernel) -> Iterator[None]:
    library = torch.library.Library(operator.partition("::")[0], "IMPL")
    options = {"allow_override": True} if _HAS_ALLOW_OVERRIDE else {}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            library.impl(operator, kernel, dispatch_key, with_keyset=True, **options)
        yield
    finally:
        if _destroy is not None:
            _destroy(library)
        del library  # the public way: a library's kernels go when it is collected


@contextmanager
def _registered_above(operator: str, dispatch_key: str, kernel: Kernel) -> Iterator[None]:
    if operator not in _from_above:
        kernels: dict[str, list[Kernel]] = {}
        registration = ExitStack()
        choose = functools.partial(_choose, kernels, operator_named(operator).redispatch)
        registration.enter_context(_registered(operator, _ABOVE_EVERY_BACKEND, choose))
        _from_above[operator] = kernels, registration

    kernels, registration = _from_above[operator]
    kernels.setdefault(dispatch_key, []).append(kernel)
    try:
        yield
    finally:
        kernels[dispatch_key].remove(kernel)
        if not any(kernels.values()):
            del _from_above[operator]
            registration.close()


@never_compiled
def _choose(
    kernels: dict[str, list[Kernel]], original: Kernel, keyset: Any, /, *args: Any, **kwargs: Any
) -> Any:
    below = keyset.remove(getattr(_Key, _ABOVE_EVERY_BACKEND))
    ours = kernels.get(below.highestPriorityTypeId().name)
    return (ours[-1] if ours else original)(below, *args, **kwargs)
