"""Calling a launcher: by the script that fits the call, or else by a plan, which may be new."""

import functools
import importlib
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from inbounds._base.errors import ArgumentError
from inbounds.runtime import checks
from inbounds.runtime.plans.plan import Launch, Plan, describe
from inbounds.runtime.plans.script import Script, write_script
from inbounds.runtime.plans.sizes import evaluate
from inbounds.runtime.plans.trace import Trace

PLANS_KEPT = 512

Tensors = tuple[Any, ...]  # each a tensor or None
Constants = tuple[Any, ...]


class Entry(NamedTuple):
    constants: Constants
    plan: Plan
    script: Script | None


def _no_script(tensors: Tensors, constants: Constants) -> Tensors | None:
    return None


class PlanCache:
    """Wraps a launcher: a function whose tensors come first, and which returns new tensors.

    `replay` is the quick half of a call. It returns None if no script fits, and then has done
    nothing. When the cache is full, the oldest plan makes room.
    """

    def __init__(self, function: Callable[..., Any], tensor_names: Sequence[str]) -> None:
        self.function, self.tensor_names = function, tensor_names
        self.entries: list[Entry] = []
        self.replay: Callable[[Tensors, Constants], Tensors | None] = _no_script
        self._lock = threading.Lock()

    def clear(self) -> None:
        with self._lock:
            self.entries, self.replay = [], _no_script

    def split(self, arguments: tuple[Any, ...]) -> tuple[Tensors, Constants]:
        """For arguments as the dispatcher passes them."""
        count = len(self.tensor_names)
        constants = [tuple(c) if isinstance(c, list) else c for c in arguments[count:]]
        return arguments[:count], tuple(constants)

    def __call__(self, tensors: Tensors, constants: Constants) -> Tensors:
        if results := self.replay(tensors, constants):
            return results
        with self._device_of(tensors):
            return self.replay(tensors, constants) or self._play_in_python(tensors, constants)

    def _play_in_python(self, tensors: Tensors, constants: Constants) -> Tensors:
        kinds, facts = describe(tensors)
        for entry in self.entries:
            is_candidate = entry.constants == constants and entry.plan.kinds == kinds
            if is_candidate and (values := evaluate(entry.plan.instructions, facts)):
                return entry.plan.play(tensors, values)

        # These import Triton.
        from inbounds.runtime.plans.player import load_player
        from inbounds.runtime.variants import compile_together

        trace = Trace(kinds, facts)
        inputs: list[Any] = trace.inputs
        checks.within_storage(self.tensor_names, inputs)
        plan = trace.finish(self.function(*inputs, *constants))
        kernels = [step.kernel for step in plan.steps if isinstance(step, Launch)]
        compile_together(kernels, plan.device, also=load_player)
        results = plan.play(tensors, trace.arithmetic.values)

        script = write_script(plan, trace.arithmetic)
        self._keep(Entry(constants, plan, script), load_player() if script else None)
        return results

    def _keep(self, entry: Entry, play: Callable[..., Any] | None) -> None:
        """Other threads may be reading, so nothing is changed in place."""
        with self._lock:
            self.entries = [*self.entries, entry][-PLANS_KEPT:]
            if play is None:
                return
            scripts: dict[Constants, tuple[Script, ...]] = {}
            for constants, _, script in self.entries:
                if script is not None:
                    scripts[constants] = (*scripts.get(constants, ()), script)
            self.replay = functools.partial(play, scripts)

    def _device_of(self, tensors: Tensors) -> AbstractContextManager[Any]:
        """Triton launches on the current device, so make that the tensors'."""
        data: Tensor = tensors[0]
        if data.is_cuda:
            return torch.cuda.device(data.get_device())
        # A stray tensor is a likelier mistake than the lack of a GPU, so name it first.
        checks.same_device(**dict(zip(self.tensor_names, tensors, strict=True)))
        if data.is_cpu and importlib.import_module("inbounds._compat.triton").RUNS_ON_THE_CPU:
            return nullcontext()
        raise ArgumentError(
            f"`backend` is 'triton', which needs CUDA tensors, but these are on {data.device}. "
            "Move them to a GPU, pass 'auto', or set TRITON_INTERPRET=1 before Python starts."
        )
