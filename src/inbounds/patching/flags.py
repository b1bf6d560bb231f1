"""Turn PyTorch's deterministic flags on, and keep them on whatever the script asks for."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from inbounds._base import frames
from inbounds._compat import backend_flags
from inbounds.patching.install import redirect

_said: set[str] = set()


def hold(undo: contextlib.ExitStack) -> None:
    undo.enter_context(backend_flags.all_deterministic())
    redirect.code(torch.use_deterministic_algorithms, _holding_the_mode, undo)
    redirect.code(torch.set_deterministic_debug_mode, _holding_the_debug_mode, undo)
    redirect.code(torch.backends.cudnn.set_flags, _holding_the_benchmark, undo)
    for flag, held in (("benchmark", False), ("deterministic", True)):
        refuse = functools.partial(_refuse_other_than, held, f"sets cudnn.{flag} to {not held}")
        undo.enter_context(backend_flags.cudnn_assignments_go_to(flag, refuse))


def _refuse_other_than(held: bool, what: str, value: object) -> None:
    if bool(value) != held:
        _say_once(what)


def _is_pytorchs_own_call() -> bool:
    """The compiler, for one, changes a flag for a moment and puts it back."""
    return frames.package_of(next(frames.callers())) == "torch"


def _holding_the_mode(original: Callable[..., None]) -> Callable[..., None]:
    def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
        if (mode and not warn_only) or _is_pytorchs_own_call():
            original(mode, warn_only=warn_only)
        else:
            _say_once("sets warn_only" if mode else "turns deterministic algorithms off")

    return use_deterministic_algorithms


def _holding_the_debug_mode(original: Callable[..., None]) -> Callable[..., None]:
    def set_deterministic_debug_mode(debug_mode: int | str) -> None:
        if debug_mode in (0, "default") and not _is_pytorchs_own_call():
            _say_once("turns deterministic algorithms off")
        elif debug_mode in (1, "warn") and not _is_pytorchs_own_call():
            _say_once("sets warn_only")
        else:
            original(debug_mode)

    return set_deterministic_debug_mode


def _holding_the_benchmark(original: Callable[..., Any]) -> Callable[..., Any]:
    """For `cudnn.flags`. Its `deterministic=False` does no harm while the general flag is on."""

    def set_flags(enabled: Any, benchmark: Any, *others: Any, **named: Any) -> Any:
        if benchmark:
            _say_once("sets cudnn.benchmark to True")
        return original(enabled, False, *others, **named)

    return set_flags


def _say_once(what: str) -> None:
    if what in _said:
        return
    _said.add(what)
    callers = list(frames.callers("torch", "contextlib"))
    lines = dict.fromkeys(callers[:1] + [frame for frame in callers if frames.is_users(frame)][:1])
    where = "".join(f"\n  {frames.line_of(frame)}" for frame in lines)
    print(
        f"inbounds: this line {what}. That is ignored, so that the run repeats.{where}",
        file=sys.stderr,
        flush=True,
    )
