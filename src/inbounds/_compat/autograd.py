"""The state of PyTorch's autograd engine, and the quickest way into it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from inbounds._compat.compiler import run_while_tracing
from inbounds._compat.probe import private
from inbounds._compat.versions import torch_is_older

_HAS_DUAL_LEVEL = private("torch.autograd.forward_ad:_current_level") is not None
_HAS_VERSION = private("torch:Tensor._version") is not None
_are_transforms_active = private("torch._C:_are_functorch_transforms_active")
_will_execute = private("torch._C:_will_engine_execute_node")
_is_whole_graph = private("torch.autograd:Variable._execution_engine.is_checkpoint_valid")
_functorch = private("torch._C:_functorch")
_FunctionBase = private("torch._C:_FunctionBase")

if _are_transforms_active is not None and torch_is_older((2, 11)):  # its compiler cannot trace that
    _ask_the_dispatcher = _are_transforms_active
    _are_transforms_active = run_while_tracing(lambda: _ask_the_dispatcher())


def unwrapped(tensor: Tensor) -> Tensor:
    """What lies under the wrappers of torch.func transforms."""
    if hasattr(torch.func, "debug_unwrap"):
        return torch.func.debug_unwrap(tensor)
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor


def has_tangent(tensor: Tensor) -> bool:
    """Whether forward-mode differentiation carries a derivative along with this tensor."""
    if _HAS_DUAL_LEVEL and forward_ad._current_level < 0:
        return False
    return forward_ad.unpack_dual(tensor).tangent is not None


def may_be_transformed() -> bool:
    """Whether forward mode or a torch.func transform is on. Where we cannot tell, yes."""
    if _HAS_DUAL_LEVEL and _are_transforms_active is not None:
        return forward_ad._current_level >= 0 or _are_transforms_active()
    return True


def is_transformed(tensors: Sequence[Tensor | None]) -> bool:
    """Whether a call with these is made in forward mode, or inside a torch.func transform."""
    if _HAS_DUAL_LEVEL and _are_transforms_active is not None:
        return may_be_transformed()
    given = [tensor for tensor in tensors if tensor is not None]
    can_unwrap = not torch.compiler.is_compiling()
    if can_unwrap and any(unwrapped(tensor) is not tensor for tensor in given):
        return True
    return any(has_tangent(tensor) for tensor in given)


def executes_every_node() -> bool:
    """Whether this is a `backward()` that was given no `inputs`. Where we cannot tell, no."""
    return _is_whole_graph is not None and not torch.compiler.is_compiling() and _is_whole_graph()


def will_execute(node: Any) -> bool:
    """Whether the present backward pass reaches this node. Where we cannot tell, yes."""
    if _will_execute is None or torch.compiler.is_compiling():  # compiled autograd cannot ask
        return True
    try:
        return _will_execute(node)
    except RuntimeError:  # how PyTorch answers for a leaf that autograd.grad was asked about
        return True


def quick_apply(function: Any) -> Callable[..., Any]:
    """`function.apply` without its Python half, which only torch.func transforms need."""
    if _FunctionBase is None:
        return function.apply
    return super(torch.autograd.Function, function).apply


def version_of(tensor: Tensor) -> object:
    """A value that changes when the tensor is written to. Where we cannot tell, it always does."""
    if not _HAS_VERSION:
        return object()
    return 0 if tensor.is_inference() else tensor._version
