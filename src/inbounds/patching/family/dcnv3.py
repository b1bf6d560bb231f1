"""InternImage's extension, `DCNv3`. Its first version has no `remove_center`."""

from typing import Any

from torch import Tensor

from inbounds.ops.dcnv4.function import upstream_options
from inbounds.ops.dcnv4.v3_function import OPERATOR
from inbounds.runtime.autocast import autocast_coordinates


def dcnv3_forward(input: Tensor, offset: Tensor, mask: Tensor, *numbers: Any) -> Tensor:
    """After the window's eleven numbers come `im2col_step` and `remove_center`."""
    return OPERATOR("auto", *_operands(input, offset, mask, numbers[:11], *numbers[12:]))


def dcnv3_backward(input: Tensor, offset: Tensor, mask: Tensor, *rest: Any) -> list[Tensor]:
    """After the window come `grad_output`, `im2col_step` and `remove_center`."""
    operands = _operands(input, offset, mask, rest[:11], *rest[13:])
    return OPERATOR.gradients((0, 1, 2), rest[11], *operands)


def _operands(
    input: Tensor, offset: Tensor, mask: Tensor, window: tuple[Any, ...], remove_center: int = 0
) -> tuple[Any, ...]:
    options = upstream_options(input, window, remove_center)
    return input, autocast_coordinates(offset, input), autocast_coordinates(mask, input), *options
