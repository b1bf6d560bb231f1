"""In a follow pass, look at the weights now and then. A run that has gone NaN need not crash."""

import time

import torch

from inbounds.diagnose.model.events import WeightsSpoiled
from inbounds.diagnose.model.journal import TICKS
from inbounds.diagnose.probe import gpu
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.tensors import tensors_in

SHARE = 0.01  # of the script's time, at most
SHORTEST_PAUSE = 0.2  # seconds


class WeightCheck:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._optimizer: torch.optim.Optimizer | None = None
        self._sound_at = 0
        self._due = 0.0

    def on_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        if torch.compiler.is_dynamo_compiling():
            return
        self._optimizer = optimizer
        if time.monotonic() >= self._due and not gpu.capturing() and self.is_spoiled():
            self._context.stop()

    def is_spoiled(self) -> bool:
        """Of the optimizer that made the last step. If so, the parent is told."""
        if self._optimizer is None or gpu.fault():  # the wait for the GPU is the script's own time
            return False

        started = time.monotonic()
        weights = tensors_in([group["params"] for group in self._optimizer.param_groups])
        has_nan = [weight.detach().isnan().any() for weight in weights]
        if any(has_nan):
            self._context.emit(WeightsSpoiled(self._sound_at, self._context.steps))
            self._optimizer = None
            return True

        self._sound_at = self._context.journal.counters[TICKS]
        self._due = started + max(SHORTEST_PAUSE, (time.monotonic() - started) / SHARE)
        return False
