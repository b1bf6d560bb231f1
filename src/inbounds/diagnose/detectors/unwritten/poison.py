"""Which calls allocate, overwrite and copy memory, and what poison is. For `observe.py` only."""

import functools
import itertools
import sys
from collections.abc import Iterator
from typing import Any

import numpy
import torch
from torch import Tensor

from inbounds._compat import operator_schemas
from inbounds.diagnose.detectors.unwritten.messages import HUGE, Filling
from inbounds.diagnose.model.findings import EXTENSION, OPERATOR
from inbounds.diagnose.probe import gpu, places
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.storages import storage_as
from inbounds.diagnose.probe.tensors import LARGEST_COPY, alias, tensors_in

NEARBY = 1 << 20  # a counter that starts from poison is still taken for it
POISONS: dict[torch.dtype, float] = {
    **dict.fromkeys((torch.float16, torch.bfloat16, torch.float32, torch.float64), torch.nan),
    **dict.fromkeys((torch.complex64, torch.complex128), torch.nan),
    **dict.fromkeys((torch.int32, torch.int64), HUGE),
    **{dtype: torch.iinfo(dtype).max for dtype in (torch.uint8, torch.int8, torch.int16)},
    torch.bool: True,
}


def _aten(names: str) -> frozenset[str]:
    return frozenset(f"aten::{name}" for name in names.split())


_ALLOCATE = _aten("empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
_RESIZE = _aten("resize_ resize_as_")
# These write to their first argument without computing anything from it.
_OVERWRITE = _aten(
    "copy_ fill_ zero_ normal_ uniform_ random_ bernoulli_ exponential_ cauchy_ geometric_ "
    "log_normal_ _foreach_copy_ _foreach_zero_"
)
# These write to a part of it, unless they are told to accumulate.
_WRITE_PART = _aten(
    "index_copy_ index_fill_ masked_fill_ masked_scatter_ index_put_ _index_put_impl_ put_ scatter_"
)
_REDUCE_INTO = _aten("scatter_reduce_ index_reduce_")
_COPY = _aten("_to_copy clone _pin_memory copy_")
_JOIN = _aten("cat stack")
# These read only the elements of their first argument that the others pick.
_SELECT = _aten("index index_select gather take embedding masked_select")


def unwritten_from(call: Call) -> int | None:
    """From which byte on its result's storage is unwritten. Ask before the call is made."""
    if call.name in _RESIZE:
        return next((t.untyped_storage().nbytes() for t in tensors_in(call.args[0])), None)
    if call.name == "aten::empty_like" and _is_warming_up_a_graph():
        return None
    return 0 if call.name in _ALLOCATE else None


def may_allocate_inside(call: Call) -> bool:
    """An extension calls `at::empty` where no observer sees it."""
    return call.is_third_party and call.kind in (OPERATOR, EXTENSION)


def copies(call: Call) -> bool:
    return call.name in _COPY


def passes_on(call: Call) -> bool:
    """Whether its result holds its arguments' elements as they are, poison included."""
    return call.name in _COPY or call.name in _JOIN


def selected_from(call: Call) -> Any:
    return call.args[0] if call.name in _SELECT else None


def overwritten(call: Call) -> Iterator[Tensor]:
    """The arguments that one of PyTorch's operators writes from end to end."""
    if call.name in _OVERWRITE:
        yield from tensors_in(call.args[0])
    if call.kwargs and not call.is_third_party:
        yield from tensors_in([call.kwargs.get(name) for name in _outputs(call.operator)])


def inputs(call: Call) -> list[Tensor]:
    """The arguments whose values it may use."""
    if not call.uses_values:
        return []
    accumulates = "reduce" in call.kwargs or any(value is True for value in call.args[3:4])
    writes_part = call.name in _WRITE_PART and not accumulates
    writes_part |= call.name in _REDUCE_INTO and call.kwargs.get("include_self") is False
    is_ignored = not call.is_third_party and call.kwargs.get("beta") == 0  # as by `baddbmm`
    skipped = 1 if call.name in _OVERWRITE or writes_part or is_ignored else 0
    outputs = () if call.is_third_party else _outputs(call.operator)
    named = [value for name, value in call.kwargs.items() if name not in outputs]
    return list(tensors_in([call.args[skipped:], named]))


def is_whole(tensor: Tensor) -> bool:
    """Whether it is all of its storage."""
    is_expanded = not tensor.is_contiguous() and 0 in tensor.stride()
    return not is_expanded and tensor.nbytes == tensor.untyped_storage().nbytes()


def can_fill(tensor: Tensor) -> bool:
    """A huge allocation on the host takes no memory until it is written."""
    size = tensor.untyped_storage().nbytes()
    return tensor.dtype in POISONS and size > 0 and (gpu.holds(tensor) or size <= LARGEST_COPY)


def fill(tensor: Tensor, filling: Filling, first_byte: int) -> None:
    elements = storage_as(tensor.untyped_storage(), tensor.dtype)
    elements[-(-first_byte // tensor.element_size()) :].fill_(_value(tensor.dtype, filling))


def fill_array(array: numpy.ndarray, filling: Filling) -> None:
    """Without PyTorch, whose calls would count as the script's."""
    dtype = getattr(torch, array.dtype.name, None)
    if isinstance(dtype, torch.dtype) and dtype in POISONS and array.nbytes <= LARGEST_COPY:
        array.fill(_value(dtype, filling))


def _value(dtype: torch.dtype, filling: Filling) -> float:
    return POISONS[dtype] if filling == Filling.POISON else int(filling == Filling.ONES)


def poisoned(tensor: Tensor) -> Tensor:
    """True for each element that looks like poison."""
    values = alias(tensor)
    if values.is_floating_point() or values.is_complex():
        return values.isnan()
    if POISONS[values.dtype] == HUGE:  # PyTorch's own poison, inside an extension, is the largest
        return values > HUGE - NEARBY
    return values == POISONS[values.dtype]


def _is_warming_up_a_graph() -> bool:
    """PyTorch then runs backward passes on unwritten gradients, and drops the results."""
    frames = places.frames(sys._getframe())
    inner = itertools.takewhile(lambda frame: not places.is_users(frame.f_code.co_filename), frames)
    return any(frame.f_code.co_name == "make_graphed_callables" for frame in inner)


@functools.cache
def _outputs(operator: Any) -> tuple[str, ...]:
    return tuple(entry.name for entry in operator_schemas.parameters(operator) if entry.is_output)
