"""The hooks that see a script's models, backward passes and optimizer steps."""

import functools
import inspect
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as module_hooks
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from inbounds._base.systems import at_fork
from inbounds._base.workers import around_each_worker
from inbounds._compat.compiler import in_place_of, never_compiled
from inbounds._compat.module_state import after_every_forward, except_in_exports
from inbounds.repeat.recorder import Recorder

Function = Callable[..., Any]


def start(folder: str) -> None:
    recorder = Recorder(Path(folder))
    at_fork(after_in_child=recorder.reset)
    around_each_worker(recorder.in_worker)
    _watch_modules(recorder)
    _watch_compiled_functions(recorder)
    _watch_backward_passes(recorder)
    _watch_optimizers(recorder)


def _watch_modules(recorder: Recorder) -> None:
    """The compiler traces these hooks with the model, and must find nothing in them."""

    def before(module: nn.Module, args: Any) -> None:
        if not torch.compiler.is_compiling():
            _enter(recorder, module)

    def after(module: nn.Module, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        if not torch.compiler.is_compiling():
            _leave(recorder, module, args, kwargs, output)

    except_in_exports(lambda: module_hooks.register_module_forward_pre_hook(before))
    except_in_exports(lambda: after_every_forward(after))
    warnings.filterwarnings("ignore", "Using `torch.compile.module.` when there are global hooks")


@never_compiled
def _enter(recorder: Recorder, module: nn.Module) -> None:
    recorder.thread.modules += 1
    if recorder.thread.modules == 1:
        recorder.model_starts(module)


@never_compiled
def _leave(recorder: Recorder, module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
    recorder.thread.modules = max(recorder.thread.modules - 1, 0)
    if recorder.thread.modules == 0 and output is not None:  # or it raised
        recorder.model_returned(module, args, kwargs, output)


def _watch_compiled_functions(recorder: Recorder) -> None:
    """No hook runs inside them. A compiled module needs no help, since it is a module again."""
    compile_ = torch.compile

    @functools.wraps(compile_)
    def compiling(model: Any = None, **options: Any) -> Any:
        compiled = compile_(model, **options)
        if torch.compiler.is_compiling() or not inspect.isfunction(compiled) or model is None:
            return compiled  # with no model, a decorator that comes back here
        if isinstance(owner := getattr(model, "__self__", None), nn.Module):
            return _as_a_call_of(owner, compiled, recorder)  # as after `module.compile()`
        return _as_a_function(getattr(model, "__name__", type(model).__name__), compiled, recorder)

    torch.compile = compiling


def _as_a_call_of(module: nn.Module, compiled: Function, recorder: Recorder) -> Function:
    def watched(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return compiled(*args, **kwargs)
        output = None
        _enter(recorder, module)
        try:
            output = compiled(*args, **kwargs)
        finally:
            _leave(recorder, module, args, kwargs, output)
        return output

    return in_place_of(compiled, watched)


def _as_a_function(name: str, compiled: Function, recorder: Recorder) -> Function:
    def watched(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return compiled(*args, **kwargs)
        recorder.function_starts(name, args, kwargs)
        output = compiled(*args, **kwargs)
        recorder.function_returned(name, args, kwargs, output)
        return output

    return in_place_of(compiled, watched)


def _watch_backward_passes(recorder: Recorder) -> None:
    backward = torch.autograd.backward

    @functools.wraps(backward)
    def watched(tensors: Any, *args: Any, **kwargs: Any) -> None:
        if torch.compiler.is_compiling() or recorder.in_backward:
            return backward(tensors, *args, **kwargs)
        losses = recorder.backward_starts(tensors)
        recorder.in_backward = True
        try:
            backward(tensors, *args, **kwargs)
        finally:
            recorder.in_backward = False
        return recorder.backward_ends(losses)

    torch.autograd.backward = watched


def _watch_optimizers(recorder: Recorder) -> None:
    initialise = Optimizer.__init__

    @functools.wraps(initialise)
    def noting(*args: Any, **kwargs: Any) -> None:
        recorder.has_optimizer = True
        initialise(*args, **kwargs)

    def hook(method: Callable[[Optimizer], None]) -> Callable[..., None]:
        def call(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
            (torch.compiler.disable(method) if torch.compiler.is_compiling() else method)(optimizer)

        return call

    Optimizer.__init__ = noting  # type: ignore[method-assign]
    register_optimizer_step_pre_hook(hook(recorder.step_starts))
    register_optimizer_step_post_hook(hook(recorder.step_ends))
