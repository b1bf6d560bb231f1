"""Choose what new tensors start with, and so find those that nothing writes."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from inbounds._base.errors import ArgumentError
from inbounds._compat.dispatch import HAS_DISPATCH_MODES, DispatchMode

_ALLOCATORS = {
    "aten::empty",
    "aten::empty_like",
    "aten::empty_permuted",
    "aten::empty_strided",
    "aten::new_empty",
    "aten::new_empty_strided",
}


class _Filling(DispatchMode):
    def __init__(self, value: float) -> None:
        super().__init__()
        self.value = value

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operator(*args, **(kwargs or {}))
        if operator.name().partition(".")[0] in _ALLOCATORS and result.layout == torch.strided:
            result.fill_(self.value)
        return result


@contextlib.contextmanager
def fresh_memory(value: float) -> Iterator[None]:
    """In this block and this thread, ``torch.empty`` and its relatives are filled with a value.

    A correct program gives the same results whatever the value is.

    Args:
        value: a number that every dtype in use can hold.
    """
    if not HAS_DISPATCH_MODES:
        raise RuntimeError(f"torch {torch.__version__} has no dispatch modes, which this needs.")
    with _Filling(value):
        yield


def unwritten_tensors(load: Callable[[], nn.Module]) -> list[str]:
    """The names of a model's parameters and buffers in which loading leaves an element unwritten.

    It loads the model twice, with :func:`fresh_memory` of 0 and then of 1. An element that is 0 the
    first time and 1 the second was never written. One that is *computed* from such is not found.

    Args:
        load: makes the model anew, as ``lambda: Model.from_pretrained(folder)`` does.

    Raises:
        ArgumentError: if ``load`` returns no module.
    """
    zeros = dict(_elements_that_hold(0, load))
    ones = _elements_that_hold(1, load)
    return [name for name, found in ones if name in zeros and (found & zeros[name]).any()]


def _elements_that_hold(value: int, load: Callable[[], nn.Module]) -> Iterator[tuple[str, Tensor]]:
    with fresh_memory(value):
        model = load()
    if not isinstance(model, nn.Module):
        raise ArgumentError(f"`load` returned a {type(model).__name__}. Make it return the model.")
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        has_values = not (tensor.is_meta or nn.parameter.is_lazy(tensor))
        if has_values and tensor.layout == torch.strided and (found := tensor == value).any():
            yield name, found.cpu()
