"""How Triton kernels are declared and launched. Only kernel modules import this."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds.runtime import tape

INTERPRETED: bool = triton.knobs.runtime.interpret


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, except that no argument annotated as an integer is specialised on.

    Triton would otherwise compile again whenever a size became 1 or a multiple of 16.
    """
    parameters = inspect.signature(function).parameters.values()
    sizes = [p.name for p in parameters if p.annotation is tl.int32 or p.annotation is tl.int64]
    return triton.jit(function, do_not_specialize=sizes)


def launch(function: Any, programs: int, *arguments: Any, warps: int = 4, **constants: Any) -> None:
    """Run `programs` instances on the current stream of the current device.

    The launch grid is one-dimensional because CUDA caps the other two at 65,535. Multiplies and
    adds are fused only where a kernel says `tl.fma`, so that forward, backward and the reference
    round a coordinate alike and agree on its cell.
    """
    if not programs:
        return
    start = partial(function[(programs,)], num_warps=warps, enable_fp_fusion=False, **constants)
    if recorder := tape.current.recorder:
        recorder.launch(start, arguments, partial(_shortcut, programs, constants))
    else:
        start(*arguments)


def _shortcut(programs: int, constants: dict[str, Any], compiled: Any) -> Callable[..., None]:
    """A launch without Triton's search for the kernel, and without its profiler's hooks."""
    driver = triton.runtime.driver.active
    stream_of, device = driver.get_current_stream, driver.get_current_device()
    last = [constants[name] for name in compiled.src.fn.arg_names if name in constants]
    run, metadata = compiled.run, compiled.packed_metadata
    # Reading the handle through `compiled` keeps its module loaded.
    return lambda *arguments: run(
        programs, 1, 1, stream_of(device), compiled.function, metadata, None, None, None,
        *arguments, *last,
    )  # fmt: skip


def cdiv(total: int, part: int) -> int:
    return -(-total // part)


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def accumulator(dtype: torch.dtype) -> tl.dtype:
    return tl.float64 if dtype == torch.float64 else tl.float32


def dense(tensor: Tensor) -> Tensor:
    """Contiguous and 16-byte aligned.

    Alignment decides how Triton spreads a row over threads, and with that the order of a sum
    along the row, so a kernel that sums along rows must never see an unaligned pointer.
    """
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % 16 else tensor


@triton.jit
def floor(value: tl.tensor) -> tl.tensor:
    """On a GPU `tl.floor` flushes denormals, so that the floor of -1e-45 is 0 and not -1."""
    low = tl.floor(value)
    return tl.where(low > value, low - 1, low)
