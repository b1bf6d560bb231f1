"""Writing a plan as the list of 64-bit words that `player.c` reads. That file gives the format."""

import enum
import math
import struct
from typing import Any, NamedTuple

import torch

from inbounds._compat import memory
from inbounds.runtime.plans.plan import Allocate, Call, Free, Launch, Plan, View, Zero
from inbounds.runtime.plans.sizes import Arithmetic, Size
from inbounds.runtime.plans.workspace import Lifetime, lay_out

NO_SLOT = -1
MOST_SLOTS, MOST_REGISTERS = 1024, 2**14  # the player keeps them on its stack


class Command(enum.IntEnum):
    """`player.c` has the same list."""

    ALLOCATE = 0
    FREE = 1
    CALL = 2
    ZERO = 3
    LAUNCH = 4
    RETURN = 5


class Script(NamedTuple):
    """`player.c` reads the fields by position."""

    words: bytes
    device: torch.device
    allocate: Any
    objects: list[Any]  # all whose addresses are among the words, which this keeps alive


def write_script(plan: Plan, arithmetic: Arithmetic) -> Script | None:
    """None if the player cannot launch the plan's kernels. They must all have been launched."""
    kernels = [step.kernel.for_driver for step in plan.steps if isinstance(step, Launch)]
    if not kernels or None in kernels:
        return None
    writer = _Writer(plan, arithmetic)
    commands = writer.commands()
    if writer.workspace >= MOST_SLOTS or len(arithmetic.values) > MOST_REGISTERS:
        return None

    words = [word for k in plan.kinds for word in ((k.dimensions, id(k.dtype)) if k else (-1, 0))]
    words += [len(arithmetic.instructions)]
    words += [word for instruction in arithmetic.instructions for word in instruction]
    words += [kernels[0].device, writer.workspace + 1, *commands]
    packed = struct.pack(f"{len(words)}q", *words)
    return Script(packed, plan.device, memory.allocator_for(plan.device), [plan, *kernels])


class _Writer:
    def __init__(self, plan: Plan, arithmetic: Arithmetic) -> None:
        self.plan, self.arithmetic = plan, arithmetic
        allocations = {step.view.slot: step for step in plan.steps if isinstance(step, Allocate)}
        self.dtypes = {slot: kind.dtype for slot, kind in enumerate(plan.kinds) if kind}
        self.dtypes |= {slot: step.dtype for slot, step in allocations.items()}
        self.workspace = max(self.dtypes) + 1  # its slot

        calls = [step for step in plan.steps if isinstance(step, Call)]
        for_pytorch = {view.slot for call in calls for view in call.arguments}
        made = {s.view.slot: i for i, s in enumerate(plan.steps) if isinstance(s, Allocate)}
        self.lifetimes = {
            step.slot: Lifetime(self._bytes(allocations[step.slot].view), made[step.slot], index)
            for index, step in enumerate(plan.steps)
            if isinstance(step, Free) and step.slot not in for_pytorch
        }
        self.offsets, self.workspace_bytes = lay_out(self.lifetimes, arithmetic)

    def commands(self) -> list[int]:
        register_of = self.arithmetic.register_of
        first = min((lifetime.first for lifetime in self.lifetimes.values()), default=None)
        last = max((lifetime.last for lifetime in self.lifetimes.values()), default=None)
        words: list[int] = []
        for index, step in enumerate(self.plan.steps):
            match step:
                case Allocate() if index == first:
                    shape, strides = (register_of(self.workspace_bytes),), (register_of(1),)
                    whole = View(self.workspace, register_of(0), shape, strides)
                    words += [Command.ALLOCATE, id(torch.uint8), *_view_words(whole)]
                case Allocate(view, dtype) if view.slot not in self.offsets:
                    words += [Command.ALLOCATE, id(dtype), *_view_words(view)]
                case Free() if index == last:
                    words += [Command.FREE, self.workspace]
                case Free(slot) if slot not in self.offsets:
                    words += [Command.FREE, slot]
                case Call(function, arguments):
                    words += [Command.CALL, id(function), len(arguments)]
                    words += [word for view in arguments for word in _view_words(view)]
                case Zero(view):
                    words += [Command.ZERO, *self._address(view), register_of(self._bytes(view))]
                case Launch():
                    words += self._launch(step)
        results = [NO_SLOT if slot is None else slot for slot in self.plan.results]
        return [*words, Command.RETURN, len(results), *results]

    def _launch(self, step: Launch) -> list[int]:
        kernel = step.kernel.for_driver
        arguments = [step.arguments[name] for name in kernel.parameters]
        arguments += [self.arithmetic.register_of(0)] * kernel.null_parameters
        words = [Command.LAUNCH, kernel.function, step.programs, kernel.threads]
        words += [kernel.shared_bytes, len(arguments)]
        for argument in arguments:
            words += self._address(argument) if isinstance(argument, View) else (NO_SLOT, argument)
        return words

    def _address(self, view: View) -> tuple[int, int]:
        """A slot, and the register that holds how many bytes into it the view begins."""
        offset = Size(self.arithmetic, view.offset) * self.dtypes[view.slot].itemsize
        if view.slot in self.offsets:
            return self.workspace, (offset + self.offsets[view.slot]).register
        return view.slot, offset.register

    def _bytes(self, view: View) -> Any:
        lengths: list[Any] = [Size(self.arithmetic, register) for register in view.shape]
        return math.prod(lengths) * self.dtypes[view.slot].itemsize


def _view_words(view: View) -> list[int]:
    return [view.slot, view.offset, len(view.shape), *view.shape, *view.strides]
