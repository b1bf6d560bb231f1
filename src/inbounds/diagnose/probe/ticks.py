"""Count a process's progress at next to no cost, so that another run can find the same moment.

A *tick* is an optimizer's step, a backward pass or a call of a model, in the main thread. To wrap
every module would slow a network of tiny ones by a fifth. So the first calls show which classes are
outermost, and after that only those are wrapped.
"""

import functools
from collections.abc import Callable
from threading import get_ident
from typing import Any

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.optim.optimizer import register_optimizer_step_post_hook

from inbounds.diagnose.model.journal import TICKS, Journal

NEVER = 1 << 62
CALLS_SURVEYED = 5_000


class Ticks:
    """Set `alarm` and `on_alarm` to have that called at every tick from some number on."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.alarm = NEVER
        self.on_alarm: Callable[[], None] = lambda: None
        self.restart(counting=True)

        self._call_module = nn.Module.__call__
        self._depth = self._surveyed = 0
        self._outermost: set[type] = set()
        self._wrapped: list[Any] = []
        self._surveying = _method(self._call_module, self._survey)
        nn.Module.__call__ = self._surveying  # type: ignore[method-assign]

        self._run_backward = torch.autograd.backward
        torch.autograd.backward = _method(self._run_backward, self._backward)
        register_optimizer_step_post_hook(lambda *_: self._tick())

    def restart(self, counting: bool) -> None:
        """In a new process, whose journal is new too."""
        self._thread = get_ident() if counting else None

    def leave_modules_alone(self) -> None:
        """The compiler would trace the counting, and modules in compiled code are not called."""
        if nn.Module.__call__ is self._surveying:
            nn.Module.__call__ = self._call_module  # type: ignore[method-assign]
        while self._wrapped:
            del self._wrapped.pop().__call__

    def _tick(self) -> None:
        if not is_dynamo_compiling() and get_ident() == self._thread:
            counters = self._journal.counters
            counters[TICKS] = count = counters[TICKS] + 1
            if count >= self.alarm:
                self.on_alarm()

    def _backward(self, /, *args: Any, **kwargs: Any) -> Any:
        self._tick()
        return self._run_backward(*args, **kwargs)

    def _survey(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or get_ident() != self._thread:
            return self._call_module(module, *args, **kwargs)

        self._surveyed += 1
        if self._depth == 0:
            self._outermost.add(type(module))
            self._tick()
            if self._surveyed > CALLS_SURVEYED and nn.Module.__call__ is self._surveying:
                self._wrap_outermost()

        self._depth += 1
        try:
            return self._call_module(module, *args, **kwargs)
        finally:
            self._depth -= 1

    def _wrap_outermost(self) -> None:
        tick = self._tick

        def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            tick()
            return nn.Module.__call__(module, *args, **kwargs)

        plain: list[Any] = [kind for kind in self._outermost if kind.__call__ is self._surveying]
        self.leave_modules_alone()
        for kind in plain:
            kind.__call__ = call
        self._wrapped = plain


def _method(original: Callable[..., Any], replacement: Callable[..., Any]) -> Callable[..., Any]:
    """A plain function with the original's name, which binds to an instance as the original did."""

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return replacement(*args, **kwargs)

    return wrapper
