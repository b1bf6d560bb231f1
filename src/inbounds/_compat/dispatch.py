"""What stands between a Python call and a kernel in PyTorch's dispatcher."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.overrides import has_torch_function

from inbounds._compat.probe import private

_DispatchMode = private("torch.utils._python_dispatch:TorchDispatchMode")
_count_modes = private("torch._C:_len_torch_dispatch_stack")
_is_tracing = private("torch._C:_is_tracing", torch.jit.is_tracing)
_has_storage = private("torch._C:_has_storage")
_is_zero = private("torch:Tensor._is_zerotensor")
_is_functional = private("torch:_is_functional_tensor")
_count_function_modes = private("torch._C:_len_torch_function_stack")
_function_mode_at = private("torch._C:_get_function_stack_at")
_DefaultDevice = private("torch.utils._device:DeviceContext")
_without_modes = private(
    "torch.utils._python_dispatch:_disable_current_modes", contextlib.nullcontext
)
_without_transforms = private("torch._C:_DisableFuncTorch", contextlib.nullcontext)
_mode_of = private("torch._C:_get_dispatch_mode")
_TRACERS = [private(f"torch._C:_TorchDispatchModeKey.{name}") for name in ("FAKE", "PROXY")]
without_top_function_mode = private("torch.overrides:_pop_mode_temporarily")

HAS_DISPATCH_MODES = _DispatchMode is not None
_CAN_TELL = None not in (_count_modes, _has_storage, _is_zero, _is_functional)
_CAN_SET_ASIDE = all(
    (_count_function_modes, _function_mode_at, _DefaultDevice, without_top_function_mode)
)
_PLAIN = frozenset((Tensor, torch.nn.Parameter, type(None)))


class DispatchMode(_DispatchMode or object):  # type: ignore[misc]
    """Its `__torch_dispatch__` sees each ATen operator. Enter one only if HAS_DISPATCH_MODES."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:  # or the first use would import the compiler
        return False


def has_no_mode_or_subclass(tensors: Sequence[Tensor | None]) -> bool:
    """Nor a tracer. Where we cannot tell, the answer is no."""
    if not _CAN_TELL or has_torch_function(tensors) or _count_modes() or _is_tracing():
        return False
    return _PLAIN.issuperset(map(type, tensors))


def is_tracers_tensor(tensor: Tensor) -> bool:
    """Whether it is one of the stand-ins for a plain tensor that torch.compile traces with."""
    return type(tensor).__name__ in ("FakeTensor", "FunctionalTensor")


def has_a_tracers_mode() -> bool:
    """Whether tensors are fake, or `make_fx` is recording. Either way no value can be read."""
    if _mode_of is None or None in _TRACERS:
        return False
    return any(_mode_of(key) is not None for key in _TRACERS)


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Operators run as if the script had no dispatch mode on, and no torch.func transform."""
    with _without_modes(), _without_transforms():
        yield


def only_calls_the_kernel(tensors: Sequence[Tensor | None]) -> bool:
    """Whether no tracer, dispatch mode or special tensor would act on an operator with these.

    Where we cannot tell, the answer is no. The call then goes through the dispatcher, which is
    slower and always right.
    """
    if not has_no_mode_or_subclass(tensors):
        return False
    for tensor in tensors:
        if tensor is None:
            continue
        if not _has_storage(tensor) or tensor.is_nested:
            return False
        if tensor.is_neg() or _is_zero(tensor) or _is_functional(tensor):
            return False
    return True


def has_only_a_default_device() -> bool:
    """Whether `without_top_function_mode` would set aside a default device and leave no mode."""
    if torch.compiler.is_compiling() or not _CAN_SET_ASIDE or _count_function_modes() != 1:
        return False
    return type(_function_mode_at(0)) is _DefaultDevice
