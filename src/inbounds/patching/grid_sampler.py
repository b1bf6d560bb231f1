"""The backward operators behind `torch.grid_sampler`, which C++ and TorchScript call."""

from collections.abc import Sequence

from torch import Tensor

from inbounds._compat.operators import operator_named
from inbounds.aten.fallback import on_the_cpu
from inbounds.ops.grid_sample.function import OPERATOR
from inbounds.runtime.backends import has_kernels

_MODES = ("bilinear", "nearest", "bicubic")
_PADDINGS = ("zeros", "border", "reflection")


def backward(
    grad: Tensor,
    input: Tensor,
    grid: Tensor,
    mode: int,
    padding: int,
    align_corners: bool,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    """As in PyTorch, the grid's gradient comes whether it is wanted or not."""
    if not has_kernels(grad):
        original = operator_named(f"aten::grid_sampler_{input.dim() - 2}d_backward")
        return on_the_cpu(original, grad, input, grid, mode, padding, align_corners, wanted)
    options = (_MODES[mode], _PADDINGS[padding], align_corners, False)
    return OPERATOR.launchers.backward((grad, input, grid), (*options, 0b10 | wanted[0]))


def cudnn_backward(input: Tensor, grid: Tensor, grad: Tensor) -> tuple[Tensor | None, ...]:
    return backward(grad, input, grid, 0, 0, True, (True, True))
