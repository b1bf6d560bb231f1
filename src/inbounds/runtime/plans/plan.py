"""A plan as data, and how Python plays it.

Steps find their tensors in numbered *slots*: first the call's own, then each that a step allocates.
Their integers are numbers of registers (see `sizes`).
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from inbounds._compat import memory
from inbounds.runtime.plans.sizes import Instruction

Registers = tuple[int, ...]


class View(NamedTuple):
    """Part of a slot's memory."""

    slot: int
    offset: int  # in elements, from the slot's first
    shape: Registers
    strides: Registers


class Allocate(NamedTuple):
    view: View  # all of it
    dtype: torch.dtype


class Free(NamedTuple):
    slot: int


class Zero(NamedTuple):
    """Zeroes a view that has no gaps."""

    view: View


class Call(NamedTuple):
    """Calls a function of PyTorch's, which writes its results into some of its arguments."""

    function: Callable[..., Any]
    arguments: tuple[View, ...]


class Launch(NamedTuple):
    """Launches a kernel on the current stream."""

    kernel: Any  # a `variants.Variant`
    programs: int
    arguments: dict[str, View | int]  # those that are not compiled in


Step = Allocate | Free | Zero | Call | Launch


def views_of(step: Step) -> list[View]:
    """Those that it reads or writes."""
    match step:
        case Zero(view):
            return [view]
        case Call(_, arguments):
            return list(arguments)
        case Launch(_, _, named):
            return [argument for argument in named.values() if isinstance(argument, View)]
    return []


class Kind(NamedTuple):
    """What a plan requires of a tensor, apart from its sizes."""

    dimensions: int
    dtype: torch.dtype
    device: torch.device


def describe(tensors: Sequence[Tensor | None]) -> tuple[list[Kind | None], list[int]]:
    """Their kinds, and the facts that fill the first registers. `player.c` gathers the same."""
    kinds = [None if t is None else Kind(t.dim(), t.dtype, t.device) for t in tensors]
    facts: list[int] = []
    for t in tensors:
        if t is not None:
            facts += (t.data_ptr(), int(t.storage_offset()), t.untyped_storage().nbytes())
            facts += (*t.shape, *t.stride())
    return kinds, facts


class Plan(NamedTuple):
    kinds: list[Kind | None]
    instructions: list[Instruction]
    steps: list[Step]
    results: list[int | None]  # slots

    @property
    def device(self) -> torch.device:
        return next(kind.device for kind in self.kinds if kind is not None)

    def play(self, tensors: Sequence[Tensor | None], values: list[int]) -> tuple[Any, ...]:
        """`values` are the registers' for these tensors."""
        slots: dict[int, Any] = dict(enumerate(tensors))
        allocate = memory.allocator_for(self.device)

        def numbers(registers: Registers) -> tuple[int, ...]:
            return tuple([values[register] for register in registers])

        def look_up(argument: View | int) -> Tensor | int:
            if isinstance(argument, int):
                return values[argument]
            slot, offset, shape, strides = argument
            return memory.view_of(slots[slot], numbers(shape), numbers(strides), values[offset])

        for step in self.steps:
            match step:
                case Allocate(view, dtype):
                    slots[view.slot] = allocate(numbers(view.shape), numbers(view.strides), dtype)
                case Free(slot):
                    del slots[slot]
                case Zero(view):
                    Tensor.zero_(look_up(view))  # type: ignore[arg-type]
                case Call(function, arguments):
                    function(*map(look_up, arguments))
                case Launch(kernel, programs, named):
                    kernel.launch(values[programs], {n: look_up(a) for n, a in named.items()})
        return tuple([None if slot is None else slots[slot] for slot in self.results])
