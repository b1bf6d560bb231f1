"""What a launcher may do and still be replayed. Whatever is not listed here gets it no plan.

A plan is chosen by the shapes, strides, dtypes, devices and alignment of a call's tensors. So a
launcher may read those and nothing else of a tensor, and may call only operators whose results'
shapes follow from them. An operator that is missing from the list costs speed, never correctness.
"""

from typing import Any

import torch

_READABLE = {
    *("shape", "size", "dim", "ndim", "numel", "__len__", "stride", "is_contiguous"),
    *("dtype", "is_floating_point", "element_size", "itemsize", "nbytes"),
    *("device", "is_cuda", "is_cpu"),
}
_ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_OPERATORS = {
    *("zeros", "zeros_like", "new_zeros", "zero_", "fill_", "full", "full_like", "new_full"),
    *("clone", "copy_", "_to_copy", "_unsafe_view"),
    *("mm", "bmm", "addmm", "baddbmm"),
    *("sum", "amax", "amin", "cumsum", "sort"),
}


def name_of(function: Any) -> str:
    """The name of a function or method, or of the property that it gets."""
    name = getattr(function, "__name__", repr(function))
    return function.__self__.__name__ if name == "__get__" else name


def are_tensors(result: object) -> bool:
    items = result if isinstance(result, list | tuple) and result else [result]
    return all(isinstance(item, torch.Tensor) for item in items)


def is_replayable_function(function: Any, result: object) -> bool:
    """For a Python function of torch's. One that makes tensors is judged by its operators."""
    name = name_of(function)
    if name == "tensor_split":  # it may cut at a tensor's values, with no operator to show it
        return False
    return name in _READABLE or name == "__setitem__" or are_tensors(result)


def is_allocation(operator: Any) -> bool:
    return _aten_name(operator) in _ALLOCATIONS


def is_replayable_operator(operator: Any) -> bool:
    name = _aten_name(operator)
    if name is None:
        return False
    return name in _OPERATORS or torch.Tag.pointwise in operator.tags or operator.is_view


def _aten_name(operator: Any) -> str | None:
    return operator.overloadpacket.__name__ if operator.namespace == "aten" else None
