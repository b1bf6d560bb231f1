"""`mmcv._ext`: deformable attention and both deformable convolutions.

Results go into tensors that the caller has made. Where mmcv adds to what they hold, so do we.
"""

from typing import Any

from torch import Tensor

from inbounds.ops.deform_conv2d.function import OPERATOR
from inbounds.patching.family import attention
from inbounds.runtime import checks

INPUT, OFFSET, WEIGHT, BIAS, MASK = range(5)  # their places among our operator's arguments


def ms_deform_attn_forward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    levels = (value_spatial_shapes, value_level_start_index)
    points = (sampling_locations, attention_weights)
    return attention.ms_deform_attn_forward(value, *levels, *points, im2col_step)


def ms_deform_attn_backward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    grad_output: Tensor,
    grad_value: Tensor,
    grad_sampling_loc: Tensor,
    grad_attn_weight: Tensor,
    im2col_step: int,
) -> None:
    levels = (value_spatial_shapes, value_level_start_index)
    found = attention.gradients(grad_output, value, *levels, sampling_locations, attention_weights)
    grad_value.add_(found[0])
    grad_sampling_loc.copy_(found[1])
    grad_attn_weight.copy_(found[2])


def deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    output: Tensor,
    columns: Tensor,
    ones: Tensor,
    *numbers: int,
    **named: int,
) -> None:
    options = _options(_WIDTH_FIRST, numbers, named, input, offset, weight)
    output.copy_(OPERATOR("auto", input, offset, weight, None, None, *options))


def deform_conv_backward_input(
    input: Tensor,
    offset: Tensor,
    gradOutput: Tensor,
    gradInput: Tensor,
    gradOffset: Tensor,
    weight: Tensor,
    columns: Tensor,
    *numbers: int,
    **named: int,
) -> None:
    options = _options(_WIDTH_FIRST, numbers, named, input, offset, weight)
    operands = (input, offset, weight, None, None, *options)
    grad_input, grad_offset = OPERATOR.gradients((INPUT, OFFSET), gradOutput, *operands)
    gradInput.add_(grad_input)
    gradOffset.copy_(grad_offset)


def deform_conv_backward_parameters(
    input: Tensor,
    offset: Tensor,
    gradOutput: Tensor,
    gradWeight: Tensor,
    columns: Tensor,
    ones: Tensor,
    *numbers: Any,
    **named: Any,
) -> None:
    """The weight is not given. Its gradient does not depend on it, so any of its shape will do."""
    options = _options(_WIDTH_FIRST, numbers, named, input, offset, gradWeight)
    operands = (input, offset, gradWeight, None, None, *options)
    (grad_weight,) = OPERATOR.gradients((WEIGHT,), gradOutput, *operands)
    scale = named["scale"] if "scale" in named else numbers[_NEXT]
    gradWeight.add_(grad_weight, alpha=scale)


def modulated_deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    columns: Tensor,
    *numbers: int,
    **named: int,
) -> None:
    operands = _modulated_operands(input, offset, weight, bias, mask, numbers, named)
    output.copy_(OPERATOR("auto", *operands))


def modulated_deform_conv_backward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    columns: Tensor,
    grad_input: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    grad_offset: Tensor,
    grad_mask: Tensor,
    grad_output: Tensor,
    *numbers: int,
    **named: int,
) -> None:
    operands = _modulated_operands(input, offset, weight, bias, mask, numbers, named)
    buffers = (grad_input, grad_offset, grad_weight, grad_bias, grad_mask)
    wanted = [place for place in range(len(buffers)) if operands[place] is not None]
    for place, found in zip(
        wanted, OPERATOR.gradients(wanted, grad_output, *operands), strict=True
    ):
        write = buffers[place].copy_ if place in (OFFSET, MASK) else buffers[place].add_
        write(found)


# The numbers that follow the tensors, in their order. They may be passed by name.
_WIDTH_FIRST = "kW kH dW dH padW padH dilationW dilationH group deformable_group"
_HEIGHT_FIRST = (
    "kernel_h kernel_w stride_h stride_w pad_h pad_w dilation_h dilation_w group deformable_group"
)
_NEXT = 10  # the place of the one after those


def _options(
    names: str,
    numbers: tuple[int, ...],
    named: dict[str, int],
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
) -> tuple[tuple[int, int], ...]:
    """Stride, padding and dilation. We take the rest from the shapes, so those must agree."""
    given = dict(zip(names.split(), numbers, strict=False)) | named
    *window, groups, offset_groups = (int(given[name]) for name in names.split())
    first, second = window[0::2], window[1::2]
    axes = (second, first) if names == _WIDTH_FIRST else (first, second)
    kernel_size, *options = zip(*axes, strict=True)

    checks.dimensions("input", input, {4: "(N, C, H, W)"})
    checks.divides("group", groups, channels=input.shape[1])
    filters = (len(weight), input.shape[1] // groups, *kernel_size)
    checks.shape("weight", weight, filters, "that is what the groups and the kernel's size give")
    expected = (len(input), 2 * offset_groups * kernel_size[0] * kernel_size[1], *offset.shape[2:])
    checks.shape(
        "offset", offset, expected, "each of the `deform_groups` needs (y, x) for each tap"
    )
    return tuple(options)


def _modulated_operands(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor,
    mask: Tensor,
    numbers: tuple[int, ...],
    named: dict[str, int],
) -> tuple[Any, ...]:
    with_bias = named["with_bias"] if "with_bias" in named else numbers[_NEXT]
    options = _options(_HEIGHT_FIRST, numbers, named, input, offset, weight)
    return input, offset, weight, bias if with_bias else None, mask, *options
