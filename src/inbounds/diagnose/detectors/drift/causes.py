"""Why the repeats of a call differ, found by trying PyTorch's flags on it."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

from inbounds._base.backports import ignoring_warnings
from inbounds._compat import backend_flags
from inbounds.diagnose.detectors.drift.messages import Cause
from inbounds.diagnose.detectors.drift.repeats import Difference, Repeat, first_difference
from inbounds.diagnose.probe import gpu
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.tensors import flat_copy

# A flag must be seen to work, and not merely to be lucky. So it must hold for many times as many
# repeats as it took to see a difference, and a kernel that is not PyTorch's may have been early.
CURE_FACTOR = 6
THIRD_PARTY_CURE = 256  # repeats


def of(call: Call, repeat: Repeat, difference: Difference, unseeded: bool) -> Cause:
    times = max(CURE_FACTOR * difference.repeats, THIRD_PARTY_CURE * call.is_third_party)
    may_be_cudnn = gpu.holds(difference.tensor) and not torch.backends.cudnn.deterministic
    if may_be_cudnn and _uses_cudnn(call, repeat):
        with steadied(Cause.CUDNN):
            if first_difference(repeat, times) is None:
                return Cause.CUDNN

    already_deterministic = torch.are_deterministic_algorithms_enabled()
    with steadied(Cause.DEFAULT_ALGORITHM):
        _, output = repeat()[difference.number]
        if not (difference.mask & ~_holds_fill_value(flat_copy(output))).any():
            return Cause.UNWRITTEN_MEMORY
        if already_deterministic or first_difference(repeat, times):
            return Cause.UNKNOWN
    return Cause.DEFAULT_ALGORITHM_UNSEEDED if unseeded else Cause.DEFAULT_ALGORITHM


def steadied(cause: Cause | None) -> contextlib.AbstractContextManager[None]:
    """Turn on the flags that cure this cause."""
    return contextlib.nullcontext() if cause is None else _with_flags(cause)


def is_cudnns(name: str) -> bool:
    """Whether this is one of the operators that PyTorch hands to cuDNN."""
    return name.startswith("aten::") and ("cudnn" in name or "convolution" in name)


@contextlib.contextmanager
def _with_flags(cause: Cause) -> Iterator[None]:
    """Also silences warnings, which would be about our flags and not about the script."""
    with contextlib.ExitStack() as flags:
        flags.enter_context(backend_flags.deterministic_cudnn())
        if cause != Cause.CUDNN:
            flags.enter_context(ignoring_warnings())
            flags.enter_context(backend_flags.deterministic_algorithms())
        yield


def _uses_cudnn(call: Call, repeat: Repeat) -> bool:
    """The profiler sees the operators inside another's kernel, even those called from C++."""
    if not call.is_third_party:
        return is_cudnns(call.name)
    with ignoring_warnings(), torch.autograd.profiler.profile() as profile:
        repeat()
    return any(is_cudnns(event.name) for event in profile.function_events)


def _holds_fill_value(values: Tensor) -> Tensor:
    """PyTorch's deterministic mode fills new memory with NaN, or with the largest integer."""
    if values.is_floating_point() or values.is_complex():
        return values.isnan()
    return values == (1 if values.dtype == torch.bool else torch.iinfo(values.dtype).max)
