"""How Triton kernels are declared and launched. Only kernel modules import this."""

import functools
import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds._compat import triton as compat
from inbounds._compat.cuda import DriverKernel
from inbounds.runtime.recorder import current


class Compiled(NamedTuple):
    """The ways to launch one compiled form of a kernel without asking Triton."""

    relaunch: Callable[..., None]
    for_driver: DriverKernel | None
    kernel: Any  # holding it keeps its code loaded on the GPU


class Options(NamedTuple):
    num_warps: int
    max_registers: int | None


class Kernel:
    """A Triton kernel, and the forms of it that have been compiled."""

    def __init__(self, function: Callable[..., None], any_alignment: tuple[str, ...]) -> None:
        parameters = inspect.signature(function).parameters.values()
        sizes = [p.name for p in parameters if p.annotation is tl.int32 or p.annotation is tl.int64]
        self.names = [p.name for p in parameters]
        self.constants = [p.name for p in parameters if p.annotation is tl.constexpr]
        self.pointers = [name for name in self.names if name not in sizes + self.constants]
        self.jit = triton.jit(
            function, do_not_specialize=sizes, do_not_specialize_on_alignment=any_alignment
        )
        self.compiled: dict[tuple[Any, ...], Compiled] = {}

    def form_of(self, options: Options, arguments: dict[str, Any]) -> tuple[Any, ...]:
        """All that decides which compiled form a launch needs."""
        form = [options, *[arguments.get(name) for name in self.constants]]
        for name in self.pointers:
            value: Any = arguments.get(name)
            is_tensor = isinstance(value, Tensor)
            form.append(
                (value.dtype, value.device, not value.data_ptr() % 16) if is_tensor else value
            )
        return tuple(form)

    def launch(self, programs: int, options: Options, arguments: dict[str, Any]) -> Compiled | None:
        """Returns the form that it launched, if we know how to launch that again."""
        form = self.form_of(options, arguments)
        compiled = self.compiled.get(form)
        if compiled is not None:
            compiled.relaunch(programs, *[arguments[name] for name in self.names])
            return compiled

        result = self.ask_triton(programs, options, **arguments)
        relaunch = compat.relauncher(result)
        if relaunch is None or len(arguments) < len(self.names):  # some have defaults
            return None
        self.compiled[form] = Compiled(relaunch, compat.for_driver(result), result)
        return self.compiled[form]

    def ask_triton(self, programs: int, options: Options, /, **arguments: Any) -> Any:
        if options.max_registers and torch.version.hip is None:
            arguments["maxnreg"] = options.max_registers
        start = self.jit[(programs,)]
        return start(num_warps=options.num_warps, enable_fp_fusion=False, **arguments)


KERNELS: dict[tuple[Any, ...], Kernel] = {}


def _kernel_for(function: Callable[..., None], any_alignment: tuple[str, ...]) -> Kernel:
    key = (function, any_alignment)
    return KERNELS.get(key) or KERNELS.setdefault(key, Kernel(function, any_alignment))


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, except that no argument annotated as an integer is specialised on.

    Triton would otherwise compile again whenever a size became 1 or a multiple of 16.
    """
    return _kernel_for(function, ()).jit


def launch(
    function: Any,
    programs: int,
    /,
    *,
    num_warps: int = 4,
    max_registers: int | None = None,
    any_alignment: tuple[str, ...] = (),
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

    Example:
        >>> launch(copy_kernel, cdiv(count, 256), x_ptr=x, out_ptr=out, count=count, BLOCK_SIZE=256)
    """
    if not programs:
        return
    chosen, recorder = _kernel_for(function.fn, any_alignment), current.recorder
    options = Options(num_warps, max_registers)
    if recorder is None:
        chosen.launch(programs, options, arguments)
        return

    with recorder.paused():
        compiled = chosen.launch(programs, options, arguments)
        if compiled is None:
            recorder.add_call(chosen.ask_triton, (programs, options), arguments)
        else:
            in_order = [arguments[name] for name in chosen.names]
            recorder.add_launch(programs, in_order, compiled.relaunch, compiled.for_driver)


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
    with current.recorder.paused() if current.recorder else nullcontext():
        return tensor.data_ptr() % 16 == 0
