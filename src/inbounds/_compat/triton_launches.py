"""See a Triton launch as the kernel itself gets it, and take the clock out of its autotuner."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from inbounds._compat.probe import private

# Gets the kernel's Python function, the grid, and the arguments.
Listener = Callable[[Callable[..., Any], tuple[int, ...], Sequence[Any], Mapping[str, Any]], None]

_AUTOTUNER = "triton.runtime.autotuner:Autotuner"
_KINDS = ("triton.runtime.jit:JITFunction", "triton.runtime.interpreter:InterpretedFunction")


def before_each(listener: Listener) -> None:
    """For the rest of this process's life. Without the private names, no launch is reported."""

    def announcing(run: Callable[..., Any]) -> Callable[..., Any]:
        def announced(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
            if not warmup:
                named = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
                listener(kernel.fn, tuple(grid(named) if callable(grid) else grid), args, kwargs)
            return run(kernel, *args, grid=grid, warmup=warmup, **kwargs)

        return announced

    for kind in _kinds():
        kind.run = announcing(kind.run)


def untime_autotuners(on_timing: Callable[[], None]) -> None:
    """Make every setting that works seem as quick as the others, so that the first is chosen."""
    bench = private(f"{_AUTOTUNER}._bench")
    if bench is None:
        return

    def untimed(*args: Any, **kwargs: Any) -> list[float]:
        on_timing()
        return [math.inf if time == math.inf else 1.0 for time in bench(*args, **kwargs)]

    private(_AUTOTUNER)._bench = untimed


def function_of(value: object) -> Callable[..., Any] | None:
    """The Python function, if this is what `triton.jit` made of one."""
    return getattr(value, "fn", None) if isinstance(value, _kinds()) else None


def _kinds() -> tuple[Any, ...]:
    return tuple(filter(None, map(private, _KINDS)))
