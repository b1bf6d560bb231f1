"""The compiled forms of a kernel. Only code that launches kernels imports this."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from inbounds._compat import triton as compat
from inbounds._compat.cuda import DriverKernel


class Pointer(NamedTuple):
    """What Triton compiles in about a tensor."""

    dtype: torch.dtype
    is_aligned: bool


class Variant:
    """A kernel with all that decides how it is compiled: its constants, options and pointers."""

    def __init__(
        self, jit: Any, constants: dict[str, Any], rest: dict[str, Pointer | None]
    ) -> None:
        self.jit, self.constants = jit, constants
        self.rest = rest  # None for an integer
        self.for_driver: DriverKernel | None = None
        self.was_launched = False

    def launch(self, programs: int, arguments: dict[str, Any]) -> None:
        compiled = self.jit[(programs,)](**arguments, **self.constants)
        if not self.was_launched:
            self.for_driver, self.was_launched = compat.for_driver(compiled), True

    def compile(self) -> None:
        examples = {name: _example(pointer) for name, pointer in self.rest.items()}
        compat.compile_ahead(self.jit, examples | self.constants)


def _example(pointer: Pointer | None) -> Any:
    if pointer is None:
        return 0
    return torch.empty(2, dtype=pointer.dtype, device="cpu")[0 if pointer.is_aligned else 1 :]


@functools.cache
def variant_of(
    jit: Any,
    device: torch.device,
    constants: tuple[tuple[str, Any], ...],
    rest: tuple[tuple[str, Pointer | None], ...],
) -> Variant:
    """One for each device, since each loads the code for itself."""
    return Variant(jit, dict(constants), dict(rest))


def compile_together(
    variants: Iterable[Variant], device: torch.device, also: Callable[[], object]
) -> None:
    """Compile those that are new, each in a thread, while this thread calls `also`.

    It only saves time, so errors are dropped. The launch that follows will raise them again.
    """
    new = [variant for variant in dict.fromkeys(variants) if not variant.was_launched]
    if not new or not compat.is_known():
        return

    gpu = device.index if device.type == "cuda" else -1

    def compile_one(variant: Variant) -> None:
        with contextlib.suppress(Exception), torch.cuda.device(gpu):
            variant.compile()

    threads = [threading.Thread(target=compile_one, args=(v,), daemon=True) for v in new]
    with contextlib.suppress(RuntimeError):  # there are no more threads to be had
        for thread in threads:
            thread.start()
    also()
    for thread in filter(threading.Thread.is_alive, threads):
        thread.join()
