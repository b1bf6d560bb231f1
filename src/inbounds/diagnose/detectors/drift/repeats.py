"""Make a call several times from the same state, and compare the bytes."""

import contextlib
import math
import random
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from inbounds.diagnose.model.findings import EXTENSION, TRITON_KERNEL
from inbounds.diagnose.probe import effects
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.tensors import Snapshot, flat_copy, tensors_in

FEWEST = 3

# Makes the call once more, and returns the role and the tensor for all that it wrote.
Repeat = Callable[[], list[tuple[str, Tensor]]]


class Difference(NamedTuple):
    number: int  # of the output
    role: str
    tensor: Tensor
    mask: Tensor  # flat, true for each element that differs
    largest: float
    repeats: int  # that it took to see it


def is_repeatable(call: Call) -> bool:
    operator = call.operator
    if operator is None:  # a method may change its object, and that cannot be undone
        return call.kind in (EXTENSION, TRITON_KERNEL) and "self" not in call.parameters[:1]
    if not call.is_third_party and operator.namespace != "aten":
        return False
    return not effects.allocates_only(call.name) and torch.Tag.inplace_view not in operator.tags


def may_draw(call: Call) -> bool:
    """Whether it may draw random numbers."""
    return call.is_third_party or torch.Tag.nondeterministic_seeded in call.operator.tags


def generators(call: Call) -> list[torch.Generator]:
    """Those of PyTorch's that it may draw from."""
    values = (*call.args, *call.kwargs.values())
    given = [value for value in values if isinstance(value, torch.Generator)]
    return [*given, torch.default_generator, *torch.cuda.default_generators]


@contextlib.contextmanager
def repeating(call: Call) -> Iterator[Repeat]:
    """Each repeat starts from the present state, and the block ends in it."""
    arguments = call.tensors()
    # Schemas do not own up to every write: cuDNN's batch norm and RNNs change their arguments.
    snapshot = Snapshot([tensor for _, tensor in arguments])
    random_states = _random_states(call)
    written: list[int] | None = None

    def restore() -> None:
        snapshot.restore()
        for set_state, state in random_states:
            set_state(state)

    def repeat() -> list[tuple[str, Tensor]]:
        nonlocal written
        restore()
        outputs = _results(call.invoke())
        effects.wait_for(call)
        if written is None:
            written = snapshot.written()
        outputs += [arguments[i] for i in written]
        if call.is_third_party:
            return outputs
        # PyTorch passes its scratch space around as bytes.
        return [(role, tensor) for role, tensor in outputs if tensor.dtype != torch.uint8]

    try:
        yield repeat
    finally:
        restore()


def first_difference(repeat: Repeat, times: int, seconds: float = math.inf) -> Difference | None:
    """After `FEWEST` repeats it also stops when the seconds are up."""
    first = [flat_copy(tensor) for _, tensor in repeat()]
    deadline = time.monotonic() + seconds
    for repeats in range(2, times + 1):
        if repeats > FEWEST and time.monotonic() > deadline:
            break
        for number, (expected, (role, tensor)) in enumerate(zip(first, repeat(), strict=True)):
            got = flat_copy(tensor)
            if got.numel() == 0 or got.view(torch.uint8).equal(expected.view(torch.uint8)):
                continue
            bytes_differ = got.view(torch.uint8) != expected.view(torch.uint8)
            mask = bytes_differ.view(len(got), -1).any(1)
            errors = got[mask].to(torch.complex128) - expected[mask].to(torch.complex128)
            return Difference(number, role, tensor, mask, float(errors.abs().max()), repeats)
    return None


def _random_states(call: Call) -> list[tuple[Callable[[Any], object], Any]]:
    """The setter and the present state of each generator that it may draw from."""
    states: list[tuple[Callable[[Any], object], Any]] = []
    if may_draw(call):
        states += [(generator.set_state, generator.get_state()) for generator in generators(call)]
    if call.is_third_party:
        states.append((random.setstate, random.getstate()))
        if numpy_random := sys.modules.get("numpy.random"):
            states.append((numpy_random.set_state, numpy_random.get_state()))
    return states


def _results(result: Any) -> list[tuple[str, Tensor]]:
    results = result if isinstance(result, list | tuple) else [result]
    return [
        (f"result {i + 1}", tensor) for i, item in enumerate(results) for tensor in tensors_in(item)
    ]
