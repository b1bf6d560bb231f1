"""Conditions for the table of routes. Each gets a call's arguments, and says if it is ours."""

from typing import Any

from torch import Tensor


def on_cuda(*args: object, **kwargs: object) -> bool:
    """Any CUDA tensor makes a call ours, so that a stray host tensor gets our error."""
    for argument in (*args, *kwargs.values()) if kwargs else args:
        if isinstance(argument, Tensor) and argument.is_cuda:
            return True
    return False


def on_cuda_or_in_half(input: Any, *args: object, **kwargs: object) -> bool:
    """PyTorch's `grid_sample` for the CPU reads outside a large float16 or bfloat16 image."""
    if on_cuda(input, *args, **kwargs):
        return True
    return (
        isinstance(input, Tensor)
        and input.is_cpu
        and input.is_floating_point()
        and input.dtype.itemsize == 2
    )


def is_bilinear_on_cuda(
    value: Any,
    value_spatial_shapes: object,
    sampling_locations: object,
    attention_weights: object,
    num_points_list: object,
    method: str = "default",
) -> bool:
    """transformers' "discrete" method takes the nearest pixel instead."""
    return method == "default" and on_cuda(value)
