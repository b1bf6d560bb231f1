"""Training on an operator's reference, with no more kept for the backward pass than its inputs.

A reference is made of large temporary tensors, and autograd would keep them all. So its forward
pass runs unrecorded, and once more when a gradient is wanted. Neither run needs a second
derivative, which lets them use a fused operator that has none: see `is_first_order`. Under
torch.compile, gradient checkpointing tells the compiler to keep as little.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from inbounds._compat.autograd import is_transformed
from inbounds.runtime.autocast import without_autocast
from inbounds.runtime.derivatives import asked_for, grad_or_none


class _PerThread(threading.local):
    is_first_order = False


_thread = _PerThread()


def is_first_order() -> bool:
    """Whether what is computed now will be differentiated at most once, eagerly and in reverse."""
    return not torch.compiler.is_compiling() and _thread.is_first_order


@contextmanager
def _first_order(holds: bool) -> Iterator[None]:
    before, _thread.is_first_order = _thread.is_first_order, holds
    try:
        yield
    finally:
        _thread.is_first_order = before


def recomputed(
    reference: Callable[..., Any], tensors: Sequence[Tensor | None], constants: Sequence[Any]
) -> Any:
    """`reference(*tensors, *constants)`, for a call that is neither transformed nor exported."""

    def function(*tensors: Any) -> Any:
        return reference(*tensors, *constants)

    if torch.compiler.is_dynamo_compiling():
        from torch.utils.checkpoint import checkpoint  # slow to import in an older torch

        return checkpoint(function, *tensors, use_reentrant=False, preserve_rng_state=False)
    if _is_eager(tensors):
        return _Recomputed.apply(*tensors, function)
    return function(*tensors)


def _is_eager(tensors: Sequence[Tensor | None]) -> bool:
    """Unlike `is_plain_eager`, this overlooks modes: a result must not change when one looks on."""
    if torch.compiler.is_compiling():
        return False
    return all(tensor is None or type(tensor) in (Tensor, torch.nn.Parameter) for tensor in tensors)


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        *tensors, ctx.function = arguments
        ctx.save_for_backward(*tensors)
        with _first_order(True):
            results = ctx.function(*tensors)
        # Autograd would forbid changing a view in place.
        return results.detach() if isinstance(results, Tensor) else results

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        tensors, create_graph = list(ctx.saved_tensors), torch.is_grad_enabled()
        asked = asked_for(ctx, tensors)
        gradients: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
        if not asked:
            return tuple(gradients)

        is_plain = not create_graph and not is_transformed(grads)
        with torch.enable_grad(), without_autocast(tensors[0]), _first_order(is_plain):
            tensors = [t if t is None or create_graph else t.detach() for t in tensors]
            # Fresh aliases make these partial derivatives, even where one input depends on another.
            for index in asked:
                tensors[index] = tensors[index].view_as(tensors[index]).requires_grad_()
            results = ctx.function(*tensors)
            outputs = [results] if isinstance(results, Tensor) else results
            found = grad_or_none(outputs, [tensors[i] for i in asked], list(grads), create_graph)

        for index, gradient in zip(asked, found, strict=True):
            gradients[index] = gradient
        return tuple(gradients)
