"""Making a plan, by running a launcher on placeholders."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from inbounds.runtime.plans.layout import Sizes, contiguous_strides
from inbounds.runtime.plans.placeholder import Memory, Placeholder
from inbounds.runtime.plans.plan import (
    Allocate,
    Call,
    Free,
    Kind,
    Launch,
    Plan,
    Step,
    View,
    Zero,
    views_of,
)
from inbounds.runtime.plans.sizes import Arithmetic, Size


class Trace:
    """Collects steps. `inputs` stand for the tensors that `plan.describe` was given."""

    def __init__(self, kinds: list[Kind | None], facts: list[int]) -> None:
        self.kinds, self.arithmetic = kinds, Arithmetic(facts)
        self._device = next(kind.device for kind in kinds if kind is not None)
        self._steps: list[Step] = []
        self._allocations: dict[int, Allocate] = {}

        unused = iter(self.arithmetic.facts)
        self.inputs = [
            kind and self._input(slot, kind, [next(unused) for _ in range(3 + 2 * kind.dimensions)])
            for slot, kind in enumerate(kinds)
        ]

    def _input(self, slot: int, kind: Kind, facts: list[Size]) -> Placeholder:
        memory, shape = Memory(*facts[:3]), tuple(facts[3 : 3 + kind.dimensions])
        strides = tuple(facts[3 + kind.dimensions :])
        # Some of PyTorch's special tensors have sizes and no memory. No other's plan may fit them.
        self.arithmetic.is_equal(memory.address, memory.storage_offset * kind.dtype.itemsize)
        return Placeholder(kind.dtype, shape, strides, 0, self, slot, kind.device, memory)

    def allocate(self, shape: Sizes, dtype: torch.dtype) -> Placeholder:
        slot, strides = len(self.kinds) + len(self._allocations), contiguous_strides(shape)
        empty = Placeholder(dtype, shape, strides, 0, self, slot, self._device, Memory())
        self._allocations[slot] = Allocate(self._view(empty), dtype)
        return empty

    def zero(self, tensor: Placeholder) -> None:
        if tensor.has_no_gaps():
            self._steps.append(Zero(self._view(tensor)))
        else:
            self.call(Tensor.zero_, tensor)

    def call(self, function: Callable[..., Any], *arguments: Placeholder) -> None:
        self._steps.append(Call(function, tuple(map(self._view, arguments))))

    def launch(self, kernel: Any, programs: int, arguments: dict[str, Any]) -> None:
        register_of = self.arithmetic.register_of
        named = {
            name: self._view(value) if isinstance(value, Placeholder) else register_of(value)
            for name, value in arguments.items()
        }
        self._steps.append(Launch(kernel, register_of(programs), named))

    def finish(self, results: Sequence[Placeholder | None]) -> Plan:
        """Each tensor is allocated just before its first use, and freed just after its last."""
        for result in results:
            if result is not None and self._view(result) != self._whole(result.slot):
                raise RuntimeError("A launcher must return whole tensors that it has allocated.")
        kept = [None if result is None else result.slot for result in results]

        used = [dict.fromkeys(view.slot for view in views_of(step)) for step in self._steps]
        last_use = {slot: index for index, slots in enumerate(used) for slot in slots}
        waiting = self._allocations.copy()
        steps: list[Step] = []
        for index, (step, slots) in enumerate(zip(self._steps, used, strict=True)):
            steps += [waiting.pop(slot) for slot in slots if slot in waiting]
            steps.append(step)
            temporary = [slot for slot in slots if slot in self._allocations and slot not in kept]
            steps += [Free(slot) for slot in temporary if last_use[slot] == index]
        steps += [waiting[slot] for slot in kept if slot in waiting]
        return Plan(self.kinds, self.arithmetic.instructions.copy(), steps, kept)

    def _whole(self, slot: int) -> View | None:
        return self._allocations[slot].view if slot in self._allocations else None

    def _view(self, tensor: Placeholder) -> View:
        register_of = self.arithmetic.register_of
        shape, strides = map(register_of, tensor.shape), map(register_of, tensor.strides)
        return View(tensor.slot, register_of(tensor.offset), tuple(shape), tuple(strides))
