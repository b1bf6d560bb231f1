"""What runs in place of each upstream function, and which calls it hands back."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy

from inbounds.ops.deform_conv2d.function import deform_conv2d
from inbounds.ops.grid_sample.function import grid_sample
from inbounds.runtime.modes import is_exported

# Untouched copies of the functions whose code has been replaced, by name.
upstream: dict[str, Callable[..., Tensor]] = {}


def is_ours(*tensors: object) -> bool:
    """Any CUDA tensor makes a call ours, so that a stray host tensor gets our error."""
    for tensor in tensors:  # noqa: SIM110 (a generator would cost more than the test)
        if isinstance(tensor, Tensor) and tensor.is_cuda:
            return True
    return False


def _stays(*tensors: Any) -> bool:
    for tensor in tensors:
        if isinstance(tensor, Proxy):
            return True
    return not is_ours(*tensors) or is_exported()


def route_grid_sample(input: Tensor, grid: Tensor, *options: Any) -> Tensor:
    function = upstream["grid_sample"] if _stays(input, grid) else grid_sample
    return function(input, grid, *options)


def route_deform_conv2d(input: Tensor, offset: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    stays = _stays(input, offset, weight, rest[0], rest[-1])
    return (upstream["deform_conv2d"] if stays else deform_conv2d)(input, offset, weight, *rest)


# The code of these two is put into upstream's function objects, where it runs among upstream's
# globals. That reaches every name that was bound to the function, whenever it was imported.
def grid_sample_entry(
    input: Any, grid: Any, mode: Any, padding_mode: Any, align_corners: Any
) -> Any:
    from inbounds.patching.routes import route_grid_sample

    return route_grid_sample(input, grid, mode, padding_mode, align_corners)


def deform_conv2d_entry(
    input: Any, offset: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any,
    mask: Any,
) -> Any:  # fmt: skip
    from inbounds.patching.routes import route_deform_conv2d

    return route_deform_conv2d(input, offset, weight, bias, stride, padding, dilation, mask)


def ash_query(self: Any, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """torch-ash's `query`, with the floor taken once and the split done in integers."""
    near = (x.abs() < 2**30).all(-1)
    x = torch.where(near.unsqueeze(-1), x, 0)
    whole = x.detach().floor()
    cells = whole.int()
    rows, found = self.engine.find(cells // self.grid_dim)
    return rows, self._linearize_cell_coords(cells % self.grid_dim), x - whole, found & near
