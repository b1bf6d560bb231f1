"""The ways in which a tensor's values reach the script, or its user, with no call to show it."""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from inbounds._compat import tensor_state
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.tensors import is_plain

# These are calls. Each returns a Python value that it has computed from a tensor.
SCALAR_OPERATORS = (
    "aten::_local_scalar_dense",
    "aten::item",
    "aten::is_nonzero",
    "aten::equal",
    "aten::allclose",
)


class Outlet(enum.Enum):
    """Each value is what a report calls the values that go this way."""

    SCALAR = "a value that the script takes"
    PRINTED = "a tensor that the script prints"
    ARRAY = "an array that the script takes"
    SAVED = "a tensor that the script saves"
    LOSS = "the loss"
    GRADIENTS = "a gradient"


# The first argument of each holds the tensors.
_FUNCTIONS = (
    (Tensor, "__repr__", Outlet.PRINTED),
    (Tensor, "tolist", Outlet.ARRAY),
    (Tensor, "numpy", Outlet.ARRAY),
    (torch, "save", Outlet.SAVED),
    (torch.autograd, "backward", Outlet.LOSS),
)
_CALLED = {
    Outlet.PRINTED: "print",
    Outlet.ARRAY: "numpy or tolist",
    Outlet.SAVED: "torch.save",
    Outlet.LOSS: "backward",
}


def watch(context: Context, listener: Callable[[Outlet, Sequence[Tensor]], object]) -> None:
    """Tell the listener before each. Its own calls are not watched."""

    def announcing(function: Callable[..., Any], outlet: Outlet) -> Callable[..., Any]:
        def announce(value: Any) -> None:
            if tensors := list(filter(is_plain, tensor_state.nested_tensors(value))):
                listener(outlet, tensors)

        @functools.wraps(function)
        def announced(*args: Any, **kwargs: Any) -> Any:
            context.aside(lambda: announce(args[:1]))
            return function(*args, **kwargs)

        return announced

    for owner, name, outlet in _FUNCTIONS:
        setattr(owner, name, announcing(getattr(owner, name), outlet))


def as_call(outlet: Outlet, tensor: Tensor) -> Call:
    """Something to describe in a report. It is not to be made."""
    return Call(_CALLED[outlet], "function", repr, (tensor,), {})
