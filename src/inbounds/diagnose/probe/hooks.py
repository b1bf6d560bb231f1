"""The ways in which Python reaches a kernel, each turned into a `Call` or a taken pointer."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch.utils.dlpack
from torch import Tensor

from inbounds._base.imports import when_imported
from inbounds._compat import tracing
from inbounds.diagnose.model.events import Hook
from inbounds.diagnose.model.findings import OPERATOR, TRITON_KERNEL
from inbounds.diagnose.probe import graphs
from inbounds.diagnose.probe.calls import Call, is_third_party, operator_name
from inbounds.diagnose.probe.extensions import OnCall, watch_extensions

OnPointer = Callable[[Tensor], Tensor]
OnMissing = Callable[[Hook], None]

_POINTER_GETTERS = (
    (Tensor, "data_ptr"),
    (Tensor, "__dlpack__"),
    (torch.utils.dlpack, "to_dlpack"),
)


def install(on_call: OnCall, on_pointer: OnPointer, on_missing: OnMissing) -> None:
    """For the rest of this process's life. These hooks are cheap, and hold in every thread."""
    on_composite = functools.partial(_on_operator, on_call)
    if not tracing.intercept_composites(on_composite, wanted=is_third_party):
        on_missing(Hook.COMPOSITE_OPERATORS)
    watch_extensions(on_call)
    graphs.watch(on_call)
    when_imported("triton", functools.partial(_watch_triton, on_call, on_missing))
    for owner, name in _POINTER_GETTERS:
        setattr(owner, name, _taking_pointer(getattr(owner, name), on_pointer))


def watch_operators(on_call: OnCall, on_missing: OnMissing) -> Callable[[], object]:
    """In this thread, until the result is called. This is the costly hook."""
    end = tracing.intercept_operators(functools.partial(_on_operator, on_call))
    if end is None:
        on_missing(Hook.OPERATORS)
    return end or (lambda: None)


def _on_operator(
    on_call: OnCall, operator: Any, function: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    return on_call(Call(operator_name(operator), OPERATOR, function, args, kwargs, operator))


def _watch_triton(on_call: OnCall, on_missing: OnMissing, triton: ModuleType) -> None:
    def on_launch(kernel: Any, launch: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        name, parameters = tracing.kernel_name(kernel), tracing.kernel_parameters(kernel)
        return on_call(Call(name, TRITON_KERNEL, launch, args, kwargs, parameters=parameters))

    is_the_compiler = hasattr(triton, "jit")  # and not a module of the user's with that name
    if is_the_compiler and not tracing.intercept_launches(on_launch, triton):
        on_missing(Hook.TRITON_KERNELS)


def _taking_pointer(function: Callable[..., Any], on_pointer: OnPointer) -> Callable[..., Any]:
    @functools.wraps(function)
    def take(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        return function(on_pointer(tensor), *args, **kwargs)

    return take
