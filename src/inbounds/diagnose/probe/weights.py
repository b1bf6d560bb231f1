"""In a follow pass, look at the weights and the loss now and then. A NaN need not crash a job."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from inbounds.diagnose.model.events import WeightsSpoiled
from inbounds.diagnose.model.journal import TICKS
from inbounds.diagnose.probe import gpu
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.tensors import tensors_in

SHARE = 0.01  # of the script's time, at most
SHORTEST_PAUSE = 0.2  # seconds
LOSSES_IN_A_ROW = 50  # a gradient scaler may skip a few steps, and leaves the weights as they are


def watch(context: Context) -> None:
    """Stop the run once either has gone NaN."""
    weights = _Look(context, "the weights hold a NaN", torch.isnan)  # a mask of -inf may be one
    losses = _Look(context, "every loss is NaN or infinite", lambda loss: ~loss.isfinite())
    trained: list[Tensor] = []
    backward = torch.autograd.backward

    def on_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
        if weights.is_due():
            every = tensors_in([group["params"] for group in optimizer.param_groups])
            trained[:] = [weight for weight in every if weight.grad is not None]
            if weights.finds_nan(trained):
                weights.report()
                trained.clear()
                context.stop()

    def at_end() -> None:
        if trained and weights.finds_nan(trained):
            weights.report()

    @functools.wraps(backward)
    def looking(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        is_nan = losses.is_due() and losses.finds_nan(list(tensors_in(tensors)))
        if is_nan and losses.in_a_row == LOSSES_IN_A_ROW:
            losses.report()
            trained.clear()
            context.stop()
        return backward(tensors, *args, **kwargs)

    register_optimizer_step_post_hook(on_step)
    context.before_end.append(at_end)
    torch.autograd.backward = looking


class _Look:
    """It is due again at once after a NaN, and otherwise after a pause."""

    def __init__(self, context: Context, symptom: str, is_bad: Callable[[Tensor], Tensor]) -> None:
        self._context, self._symptom, self._is_bad = context, symptom, is_bad
        self._sound_at = 0
        self._due = 0.0
        self.in_a_row = 0

    def is_due(self) -> bool:
        if torch.compiler.is_dynamo_compiling():
            return False
        return time.monotonic() >= self._due and not gpu.capturing()

    def finds_nan(self, tensors: Sequence[Tensor]) -> bool:
        if gpu.fault():  # first, since the wait for the GPU is the script's own time
            return False

        started = time.monotonic()
        readable = [tensor.detach() for tensor in tensors if tensor.untyped_storage().nbytes()]
        if any([self._is_bad(tensor).any() for tensor in readable]):
            self.in_a_row += 1
            return True

        self.in_a_row, self._sound_at = 0, self._context.journal.counters[TICKS]
        self._due = started + max(SHORTEST_PAUSE, (time.monotonic() - started) / SHARE)
        return False

    def report(self) -> None:
        self._context.emit(WeightsSpoiled(self._symptom, self._sound_at, self._context.steps))
