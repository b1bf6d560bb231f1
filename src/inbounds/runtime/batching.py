"""Making a plan cheaper to play. Each stretch of launches becomes one `Batch`.

A batch is one call of the player. The tensors that live and die within it share one allocation,
its *workspace*.
"""

import itertools
import struct
from collections.abc import Sequence
from typing import NamedTuple

import torch

from inbounds.runtime.plan import Allocate, Batch, Call, Launch, Plan, Step, Zero
from inbounds.runtime.player import Command, Parameter, load_player, write_script

ALIGNMENT = 512  # bytes, as in PyTorch's allocator

Steps = Sequence[tuple[Step, tuple[int, ...]]]


class Lifetime(NamedTuple):
    """A temporary tensor: its size, and the first and last step that it is needed in."""

    nbytes: int
    first: int
    last: int


def in_batches(plan: Plan, inputs: int) -> Plan:
    """The same plan, for a call with this many tensors."""
    steps: list[tuple[Step, tuple[int, ...]]] = []
    first_slot = inputs
    for fits, group in itertools.groupby(plan.steps, lambda entry: _fits_a_batch(entry[0])):
        stretch = list(group)
        batch = _batch(stretch, first_slot) if fits else None
        if batch is None:
            steps += stretch
        else:
            steps.append((batch, tuple(slot for _, finished in stretch for slot in finished)))
        first_slot += sum(_new_slots(step) for step, _ in stretch)
    return Plan(tuple(steps), plan.results)


def lay_out(lifetimes: dict[int, Lifetime]) -> tuple[dict[int, int], int]:
    """An offset for each, such that no two overlap while both are needed, and the total size."""
    offsets: dict[int, int] = {}
    for slot, own in sorted(lifetimes.items(), key=lambda item: -item[1].nbytes):
        offset = 0
        for other_slot, start in sorted(offsets.items(), key=lambda item: item[1]):
            other = lifetimes[other_slot]
            at_the_same_time = other.first <= own.last and own.first <= other.last
            if at_the_same_time and start < offset + own.nbytes:
                offset = max(offset, -(-(start + other.nbytes) // ALIGNMENT) * ALIGNMENT)
        offsets[slot] = offset
    return offsets, max((offsets[slot] + lifetimes[slot].nbytes for slot in offsets), default=0)


def _fits_a_batch(step: Step) -> bool:
    return isinstance(step, Allocate | Zero) or (isinstance(step, Launch) and bool(step.for_driver))


def _new_slots(step: Step) -> int:
    return len(step.new_results) if isinstance(step, Call) else int(isinstance(step, Allocate))


def _batch(stretch: Steps, first_slot: int) -> Batch | None:
    """None if there is nothing to launch, or no player."""
    kernels = [s.for_driver for s, _ in stretch if isinstance(s, Launch) and s.for_driver]
    if not kernels or (player := load_player()) is None:
        return None

    made = [(index, step) for index, (step, _) in enumerate(stretch) if isinstance(step, Allocate)]
    last_use = {slot: index for index, (_, finished) in enumerate(stretch) for slot in finished}
    lifetimes = {
        slot: Lifetime(step.nbytes, index, last_use[slot])
        for slot, (index, step) in enumerate(made, first_slot)
        if slot in last_use
    }
    offsets, workspace_bytes = lay_out(lifetimes)

    # The workspace takes the slot of one of the tensors in it, and the others' slots stay empty.
    workspace_slot = min(lifetimes, default=-1)
    allocations: list[Allocate | None] = []
    for slot, (_, allocation) in enumerate(made, first_slot):
        if slot == workspace_slot:
            allocations.append(Allocate((workspace_bytes,), (1,), torch.uint8, allocation.on_gpu))
        else:
            allocations.append(None if slot in offsets else allocation)

    numbers: dict[int, int] = {}  # for each slot whose address the script needs

    def address(slot: int, offset: int) -> Parameter:
        if slot in offsets:
            slot, offset = workspace_slot, offsets[slot] + offset
        return Parameter(numbers.setdefault(slot, len(numbers) + 1), offset)

    commands: list[Command] = []
    for step, _ in stretch:
        if isinstance(step, Zero):
            commands.append(
                Command([address(step.view.slot, step.offset), Parameter(0, step.nbytes)])
            )
        elif isinstance(step, Launch) and (kernel := step.for_driver):
            addresses = {at: address(slot, offset) for at, slot, offset in step.pointers}
            parameters = [
                addresses.get(at) or Parameter(0, step.arguments[at]) for at in kernel.passed
            ]
            parameters += [Parameter(0, 0)] * kernel.null_parameters
            commands.append(
                Command(
                    parameters, kernel.function, step.programs, kernel.threads, kernel.shared_bytes
                )
            )

    return Batch(
        allocations=tuple(allocations),
        slots=tuple(numbers),
        pack=struct.Struct(f"{len(numbers)}Q").pack,
        script=write_script(kernels[0].device, commands),
        player=player,
        current_stream=kernels[0].current_stream,
        kernels=tuple(kernel.compiled for kernel in kernels),
    )
