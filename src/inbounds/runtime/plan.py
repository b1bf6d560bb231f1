"""A plan: the allocations, PyTorch calls and launches of one call, as data that can be played.

An operator's checks, views and block sizes cost more host time than its kernels take on the GPU,
and none of them depends on a tensor's values. A plan is what remains when they are left out.

Steps find their tensors in numbered *slots*: first the call's own, then each that a step makes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from inbounds._compat.cuda import DriverKernel, empty_on_current_gpu
from inbounds.runtime.player import Player

Slots = list[Any]


class View(NamedTuple):
    """Part of a slot's memory. Without a `shape`, it is the slot's tensor itself."""

    slot: int
    offset: int = 0  # from the slot's first element
    shape: Sequence[int] | None = None
    stride: Sequence[int] = ()

    def of(self, slots: Slots) -> Tensor:
        base = slots[self.slot]
        if self.shape is None:
            return base
        return base.as_strided(self.shape, self.stride, base.storage_offset() + self.offset)


class Pointer(NamedTuple):
    """A kernel's argument that is an address in a slot."""

    position: int  # among the arguments
    slot: int
    offset: int  # in bytes


@dataclass(frozen=True, slots=True)
class Allocate:
    """Adds a slot."""

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    on_gpu: bool

    @property
    def nbytes(self) -> int:
        last = sum(
            (length - 1) * step for length, step in zip(self.shape, self.stride, strict=True)
        )
        return 0 if 0 in self.shape else (last + 1) * self.dtype.itemsize

    def play(self, slots: Slots) -> None:
        if self.on_gpu:
            tensor = empty_on_current_gpu(self.shape, self.stride, self.dtype)
        else:
            tensor = torch.empty_strided(self.shape, self.stride, dtype=self.dtype, device="cpu")
        slots.append(tensor)


@dataclass(frozen=True, slots=True)
class Zero:
    """Zeroes a part of a slot that has no gaps."""

    view: View
    offset: int  # in bytes
    nbytes: int

    def play(self, slots: Slots) -> None:
        self.view.of(slots).zero_()


@dataclass(frozen=True, slots=True)
class Call:
    """Calls a function, with a tensor for each `View`, and adds a slot for each new result."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    new_results: tuple[int, ...] = ()

    def play(self, slots: Slots) -> None:
        result = self.function(
            *[a.of(slots) if type(a) is View else a for a in self.args],
            **{name: a.of(slots) if type(a) is View else a for name, a in self.kwargs.items()},
        )
        if self.new_results:
            several = not isinstance(result, Tensor)
            slots += [result[index] for index in self.new_results] if several else [result]


@dataclass(frozen=True, slots=True)
class Launch:
    """Launches a compiled kernel on the current stream."""

    programs: int
    arguments: list[Any]
    pointers: tuple[Pointer, ...]
    relaunch: Callable[..., None]
    for_driver: DriverKernel | None

    def play(self, slots: Slots) -> None:
        arguments = self.arguments.copy()
        for position, slot, offset in self.pointers:
            arguments[position] = slots[slot].data_ptr() + offset
        self.relaunch(self.programs, *arguments)


@dataclass(frozen=True, slots=True)
class Batch:
    """Adds a slot for each allocation, and then plays a script of launches. See `batching`."""

    allocations: tuple[Allocate | None, ...]
    slots: tuple[int, ...]  # those whose addresses the script needs
    pack: Callable[..., bytes]
    script: bytes
    player: Player
    current_stream: Callable[[], int]
    kernels: tuple[Any, ...]  # holding them keeps their code loaded on the GPU

    def play(self, slots: Slots) -> None:
        for allocation in self.allocations:
            if allocation is None:
                slots.append(None)
            else:
                allocation.play(slots)
        addresses = self.pack(*[slots[slot].data_ptr() for slot in self.slots])
        if error := self.player(self.script, addresses, self.current_stream()):
            raise RuntimeError(f"CUDA error: {error.decode()}")


Step = Allocate | Zero | Call | Launch | Batch


@dataclass(frozen=True, slots=True)
class Plan:
    steps: tuple[tuple[Step, tuple[int, ...]], ...]  # each with the slots that it uses last
    results: View | list[View]

    def calls_pytorch(self) -> bool:
        return any(isinstance(step, Call) for step, _ in self.steps)

    def play(self, tensors: Sequence[Tensor | None]) -> Tensor | tuple[Tensor, ...]:
        slots: Slots = list(tensors)
        for step, finished in self.steps:
            step.play(slots)
            for slot in finished:
                slots[slot] = None
        if isinstance(self.results, View):
            return self.results.of(slots)
        return tuple([result.of(slots) for result in self.results])


class Refusal(NamedTuple):
    """In place of a plan: why a call has to go through its Python every time."""

    reason: str
