"""Taking rows from a table, in such a way that the backward pass adds in a fixed order."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from inbounds._compat.autograd import is_transformed
from inbounds._compat.compiler import graph_break, is_compiling
from inbounds.runtime.exporting import is_exported
from inbounds.runtime.recompute import is_first_order
from inbounds.runtime.registration import register


def take_rows(table: Tensor, index: Tensor) -> Tensor:
    """From a (planes, pixels, channels) table, the rows that a (planes, samples) index names."""
    if is_compiling() and not is_exported():
        if not is_transformed([table]):
            return _take_op(table, index)
        graph_break("inbounds runs eagerly inside torch.func and forward mode")
    return _take(table, index)


def can_sum_bags(table: Tensor) -> bool:
    """`sum_bags` has no second derivative and no forward mode."""
    if is_compiling():
        is_enough = not is_exported() and not is_transformed([table])
    else:
        is_enough = is_first_order()
    return is_enough and (table.is_cuda or table.is_cpu)


def sum_bags(table: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    """For each line of a (bags, taps) index, the weighted sum of those rows of a 2D table."""
    if is_compiling():
        return _bags_op(table, index, weight)
    # torch 2.4 fails if only the weights need a gradient. This copy's is never asked for.
    sums = _bags(table.detach().requires_grad_(), index, weight)
    return _WithTablesGradient.apply(sums, table, index, weight)


def _bags(table: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    return functional.embedding_bag(index, table, mode="sum", per_sample_weights=weight)


class _WithTablesGradient(torch.autograd.Function):
    """PyTorch's own may sort unstably, and an image's gradient would depend on its batch mates."""

    @staticmethod
    def forward(ctx: Any, sums: Tensor, table: Tensor, index: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(index, weight)
        ctx.rows = table.shape[0]
        return sums

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Each row of the table is a bag in turn, of the sums that it went into."""
        if not ctx.needs_input_grad[1]:
            return grad, None, None, None
        index, weight = ctx.saved_tensors
        rows, order = index.flatten().sort(stable=True)
        starts = torch.searchsorted(rows, torch.arange(ctx.rows, device=rows.device))
        grad_table = functional.embedding_bag(
            order // index.shape[1],
            grad.contiguous(),
            starts,
            mode="sum",
            per_sample_weights=weight.flatten()[order],
        )
        return grad, grad_table, None, None


# Whatever PyTorch's flags say, the backward of indexing sorts on CUDA but races on the CPU, and
# the backward of `gather` is serial on the CPU but races on CUDA.
def _take(table: Tensor, index: Tensor) -> Tensor:
    if table.is_cuda:
        return table[_planes(index), index]
    return table.gather(1, index.unsqueeze(-1).expand(-1, -1, table.shape[2]))


def _put(rows: Tensor, index: Tensor, pixels: int) -> Tensor:
    table = rows.new_zeros((rows.shape[0], pixels, rows.shape[2]))
    if rows.is_cuda:
        return table.index_put_((_planes(index), index), rows, accumulate=True)
    return table.scatter_add_(1, index.unsqueeze(-1).expand_as(rows), rows)


def _planes(index: Tensor) -> Tensor:
    return torch.arange(index.shape[0], device=index.device).unsqueeze(1)


def _save_index(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    table, index = inputs
    ctx.save_for_backward(index)
    ctx.pixels = table.shape[1]


def _gradients_of_bags(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor]:
    table, index, weight = ctx.saved_tensors
    flat, grad = index.reshape(1, -1), grad.unsqueeze(1)
    shares = (grad * weight.unsqueeze(2)).reshape(1, -1, table.shape[1])
    rows = _take_op(table.unsqueeze(0), flat).view(*index.shape, table.shape[1])
    return _put_op(shares, flat, table.shape[0])[0], None, (rows * grad).sum(2)


# torch.compile would turn any of these backward passes into float atomics, so it sees only ops.
_put_op = register(
    "put_rows",
    "(Tensor rows, Tensor index, SymInt pixels) -> Tensor",
    implementation=_put,
    fake=lambda rows, index, pixels: rows.new_empty((rows.shape[0], pixels, rows.shape[2])),
)
_take_op = register(
    "take_rows",
    "(Tensor table, Tensor index) -> Tensor",
    implementation=lambda table, index: _take(table, index).contiguous(),
    fake=lambda table, index: table.new_empty((*index.shape, table.shape[2])),
    save=_save_index,
    derivative=lambda ctx, grad: (_put_op(grad, *ctx.saved_tensors, ctx.pixels), None),
)
_bags_op = register(
    "sum_bags",
    "(Tensor table, Tensor index, Tensor weight) -> Tensor",
    implementation=_bags,
    fake=lambda table, index, weight: table.new_empty((index.shape[0], table.shape[1])),
    save=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    derivative=_gradients_of_bags,
)
