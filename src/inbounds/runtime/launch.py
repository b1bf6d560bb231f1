"""How Triton kernels are declared and launched. Only kernel modules import this."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from inbounds._compat.triton import relauncher
from inbounds.runtime.recorder import current


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, except that no argument annotated as an integer is specialised on.

    Triton would otherwise compile again whenever a size became 1 or a multiple of 16.
    """
    parameters = inspect.signature(function).parameters.values()
    sizes = [p.name for p in parameters if p.annotation is tl.int32 or p.annotation is tl.int64]
    return triton.jit(function, do_not_specialize=sizes)


def launch(function: Any, programs: int, /, *, num_warps: int = 4, **arguments: Any) -> None:
    """Start `programs` instances of a kernel, on the current stream of the current device.

    The launch grid is one-dimensional because CUDA caps the other two at 65,535. Multiplies and
    adds are fused only where a kernel says `tl.fma`, so that forward, backward and the reference
    round a coordinate alike and agree on its cell.

    Example:
        >>> launch(copy_kernel, cdiv(count, 256), x_ptr=x, out_ptr=out, count=count, BLOCK_SIZE=256)
    """
    if not programs:
        return
    start = function[(programs,)]
    keywords = {"num_warps": num_warps, "enable_fp_fusion": False, **arguments}
    recorder = current.recorder
    if recorder is None:
        start(**keywords)
        return

    with recorder.paused():
        compiled = start(**keywords)
        relaunch = relauncher(compiled, programs)
        if relaunch is None or len(arguments) < len(function.arg_names):  # some have defaults
            recorder.add_call(start, (), keywords)
        else:
            in_order = [arguments[name] for name in function.arg_names]
            recorder.add_launch(compiled, programs, in_order, relaunch)


def is_aligned(tensor: Tensor) -> bool:
    """Whether its address is a multiple of 16 bytes: all that a plan knows about an address."""
    with current.recorder.paused() if current.recorder else nullcontext():
        return tensor.data_ptr() % 16 == 0


def launch_nothing() -> None:
    """Take a kernel through all of Triton, from its source to the GPU, to see that this works."""
    _nothing[(1,)]()


@triton.jit
def _nothing() -> None:
    pass
