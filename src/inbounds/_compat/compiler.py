"""What the package needs from torch.compile and torch.export, without importing their tracer.

That tracer, Dynamo, takes seconds to import, and most programs never use it.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any, TypeVar, cast

import torch

from inbounds._base.imports import when_imported
from inbounds._compat.probe import private
from inbounds._compat.versions import torch_is_older

Function = TypeVar("Function", bound=Callable[..., Any])

_HAS_EXPORTING_FLAG = private("torch.compiler:_is_exporting_flag") is not None
_eval_frame = private("torch._C._dynamo:eval_frame")
_set_strategy = private("torch._C._dynamo.eval_frame:set_code_exec_strategy")
_Strategy = private("torch._C._dynamo.eval_frame:_FrameExecStrategy")
_SKIP = private("torch._C._dynamo.eval_frame:_FrameAction.SKIP")
_DEFAULT = private("torch._C._dynamo.eval_frame:_FrameAction.DEFAULT")
_skip_code = getattr(_eval_frame, "skip_code", None)  # only in older releases
_compilation = private("torch._guards:CompileContext.try_get", lambda: None)

# These wait for Dynamo's import: see `_meet_dynamo`.
_has_met_dynamo = False
_graph_break: Callable[[str], None] | None = None
_run_while_tracing: list[Callable[..., Any]] = []


def is_compiling() -> bool:
    """Whether torch.compile is tracing this call, at any of its stages.

    Dynamo keeps PyTorch's own functions whole, and a later stage traces what we put in their
    place. Only a recent `torch.compiler.is_compiling()` knows of that stage.
    """
    return torch.compiler.is_compiling() or _compilation() is not None


def run_while_tracing(function: Function) -> Function:
    """Have Dynamo call the function once, as it traces, and keep the result as a constant."""
    if torch_is_older((2, 11)):
        # Its Dynamo may store the result among the caller's globals, under the code's name.
        code = function.__code__
        function.__code__ = code.replace(co_name=f"inbounds_constant_{code.co_name}")
    if "torch._dynamo" in sys.modules:
        return torch.compiler.assume_constant_result(function)
    _run_while_tracing.append(function)
    # The mark that the decorator above leaves, in case something drops our import hook.
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def never_compiled(function: Function) -> Function:
    """Keep Dynamo out of a function that C++ calls, and out of all that the function calls."""
    if _set_strategy is None or _Strategy is None or _SKIP is None:
        return _disabled_once_there_is_a_compiler(function)
    _set_strategy(function.__code__, _Strategy(_SKIP, _SKIP))
    return function


def _disabled_once_there_is_a_compiler(function: Function) -> Function:
    disabled = functools.cache(lambda: torch.compiler.disable(function))

    def call(*args: Any, **kwargs: Any) -> Any:
        return (disabled() if _has_met_dynamo else function)(*args, **kwargs)

    if _skip_code is not None:
        _skip_code(call.__code__)
    return cast(Function, functools.wraps(function)(call))


def in_place_of(compiled: Callable[..., Any], wrapper: Function) -> Function:
    """Have Dynamo look through a wrapper of a compiled function, as it does through its own."""
    functools.update_wrapper(wrapper, compiled)
    wrapper._torchdynamo_wrapper_id = id(wrapper)  # type: ignore[attr-defined]
    if None not in (_set_strategy, _Strategy, _SKIP, _DEFAULT):
        _set_strategy(wrapper.__code__, _Strategy(_SKIP, _DEFAULT))
    elif _skip_code is not None:
        _skip_code(wrapper.__code__)
    return wrapper


def graph_break(message: str) -> None:
    """Under torch.compile, end the graph here. Anywhere else, do nothing."""
    if _graph_break is not None:
        _graph_break(message)
    elif torch.compiler.is_dynamo_compiling():
        torch.compiler.disable(lambda: None)()


def forget_compiled() -> None:
    """Drop all that torch.compile holds in memory."""
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()


@run_while_tracing
def is_thread_exporting() -> bool:
    """Whether this thread is inside torch.export.

    PyTorch's flag says only that some thread is. The call stack says which.
    """
    # torch 2.11 traces is_exporting() as true under torch.compile too, so read its flag.
    if _HAS_EXPORTING_FLAG:
        return torch.compiler._is_exporting_flag and is_called_from("torch.export")
    may_export = getattr(torch.compiler, "is_exporting", lambda: True)  # new in torch 2.7
    return may_export() and is_called_from("torch.export")


@run_while_tracing
def is_called_from(package: str) -> bool:
    """Whether a function of the package is on this thread's call stack."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if f"{frame.f_globals.get('__name__')}.".startswith(f"{package}."):
            return True
        # Dynamo has exporters of its own. Like torch.export, they raise the flag with this.
        if package == "torch.export" and "_compiling_state_context" in frame.f_code.co_names:
            return True
        frame = frame.f_back
    return False


def _meet_dynamo(dynamo: ModuleType) -> None:
    global _graph_break, _has_met_dynamo
    _has_met_dynamo, found = True, private("torch._dynamo:graph_break")
    if found is not None and inspect.signature(found).parameters:  # an older one takes no message
        _graph_break = found
    while _run_while_tracing:
        torch.compiler.assume_constant_result(_run_while_tracing.pop())


when_imported("torch._dynamo", _meet_dynamo)
