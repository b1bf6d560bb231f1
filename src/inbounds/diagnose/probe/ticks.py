"""Count a process's progress at next to no cost, so that another run can find the same moment.

A *tick* is a call of a module, a backward pass or an optimizer's step, in the main thread.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from inbounds.diagnose.model.journal import TICKS, Journal

NEVER = 1 << 62


class Ticks:
    """Set `alarm` and `on_alarm` to have that called at every tick from some number on."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.alarm = NEVER
        self.on_alarm: Callable[[], None] = lambda: None
        self.restart(counting=True)

        self._call_module = nn.Module.__call__
        self._ticking_call = self._ticking(self._call_module)
        nn.Module.__call__ = self._ticking_call  # type: ignore[method-assign]
        torch.autograd.backward = self._ticking(torch.autograd.backward)
        register_optimizer_step_post_hook(self._on_step)

    @property
    def count(self) -> int:
        return self._journal.counters[TICKS]

    def restart(self, counting: bool) -> None:
        """In a new process, whose journal is new too."""
        self._thread = threading.get_ident() if counting else None

    def leave_modules_alone(self) -> None:
        """The compiler would trace the counting, and modules in compiled code are not called."""
        if nn.Module.__call__ is self._ticking_call:
            nn.Module.__call__ = self._call_module  # type: ignore[method-assign]

    def _ticking(self, function: Callable[..., Any]) -> Callable[..., Any]:
        tick = self._tick

        @functools.wraps(function)
        def ticking(*args: Any, **kwargs: Any) -> Any:
            tick()
            return function(*args, **kwargs)

        return ticking

    def _on_step(self, *_: object) -> None:
        self._tick()

    def _tick(self) -> None:
        if not torch.compiler.is_dynamo_compiling() and threading.get_ident() == self._thread:
            counters = self._journal.counters
            counters[TICKS] = count = counters[TICKS] + 1
            if count >= self.alarm:
                self.on_alarm()
