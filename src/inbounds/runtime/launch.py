"""How Triton kernels are declared and launched. Only kernel modules import this."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds._base.errors import ArgumentError
from inbounds._compat import triton as compat
from inbounds.runtime.plans.placeholder import Placeholder
from inbounds.runtime.plans.sizes import Size
from inbounds.runtime.variants import Pointer, variant_of


@functools.cache
def _types_of(function: Callable[..., None]) -> dict[str, Any]:
    return {name: p.annotation for name, p in inspect.signature(function).parameters.items()}


def _is_integer(annotation: Any) -> bool:
    return annotation is tl.int32 or annotation is tl.int64


@functools.cache
def _jit(function: Callable[..., None], any_alignment: tuple[str, ...]) -> Any:
    sizes = [name for name, annotation in _types_of(function).items() if _is_integer(annotation)]
    return triton.jit(
        function, do_not_specialize=sizes, do_not_specialize_on_alignment=any_alignment
    )


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, except that no argument annotated as an integer is specialised on.

    Triton would otherwise compile again whenever a size became 1 or a multiple of 16.
    """
    return _jit(function, ())


def launch(
    function: Any,
    programs: int,
    /,
    *,
    num_warps: int = 4,
    max_registers: int | None = None,
    any_alignment: tuple[str, ...] = (),
    asserts: bool = False,
    **arguments: Any,
) -> None:
    """Start `programs` instances of a kernel, on the current stream of the current device.

    The launch grid is one-dimensional because CUDA caps the other two at 65,535. Multiplies and
    adds are fused only where a kernel says `tl.fma`, so that forward, backward and the reference
    round a coordinate alike and agree on its cell.

    Triton compiles again when an address stops being a multiple of 16 bytes, as a slice's does at
    odd sizes. `any_alignment` names the pointers that gain nothing from that.

    Left to itself, the assembler saves registers by waiting for one load before it starts the next.
    `max_registers` tells it how many a thread may use.

    Triton drops every `tl.device_assert` unless `asserts` is true.

    Example:
        >>> launch(copy_kernel, cdiv(count, 256), x_ptr=x, out_ptr=out, count=count, BLOCK_SIZE=256)
    """
    if not programs:
        return
    jit, types = _jit(function.fn, any_alignment), _types_of(function.fn)
    constants: dict[str, Any] = {"num_warps": int(num_warps), "enable_fp_fusion": False}
    if max_registers and torch.version.hip is None:
        constants["maxnreg"] = max_registers
    if asserts:
        constants |= {"debug": True, "sanitize_overflow": False}
    _check_32_bits("programs", programs)

    passed: dict[str, Any] = {}
    pointers: dict[str, Pointer | None] = {}
    for name, value in arguments.items():
        if types[name] is tl.constexpr or value is None:
            constants[name] = _plain(value)
        elif _is_integer(types[name]):
            if types[name] is tl.int32:
                _check_32_bits(name, value)
            passed[name], pointers[name] = value, None
        else:
            tensor = passed[name] = value
            pointers[name] = Pointer(value.dtype, name in any_alignment or is_aligned(value))

    variant = variant_of(jit, tensor.device, tuple(constants.items()), tuple(pointers.items()))
    if isinstance(tensor, Placeholder):
        tensor.trace.launch(variant, programs, passed)
    else:
        variant.launch(programs, passed)


def _plain(constant: Any) -> Any:
    """With real integers in place of sizes, which ties the plan to their values."""
    if isinstance(constant, tuple):
        items = map(_plain, constant)
        return type(constant)(*items) if hasattr(constant, "_fields") else tuple(items)
    return int(constant) if isinstance(constant, Size) else constant


def _check_32_bits(name: str, value: int) -> None:
    if value >= 2**31:
        raise ArgumentError(
            f"This call is too large: a kernel's `{name}` would be {value}, and must be below "
            "2^31. Split it into several calls."
        )


class Callback(str):
    """A Triton function as a kernel's compile-time argument, which calls `ARGUMENT.function(...)`.

    It is text, because Triton writes such arguments as JSON for the hooks that tracing tools set.
    """

    function: Any


@functools.cache
def callback(function: Any) -> Callback:
    argument = Callback(f"{function.fn.__name__}_{compat.source_digest(function)[:16]}")
    argument.function = function
    return argument


def is_aligned(tensor: Tensor) -> bool:
    """Whether its address is a multiple of 16 bytes: all that a plan knows about an address."""
    return tensor.data_ptr() % 16 == 0
