"""Making a plan, by watching a launcher work. In any doubt the result is a refusal."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from inbounds._compat.cuda import DriverKernel
from inbounds._compat.dispatch import HAS_DISPATCH_MODES, DispatchMode
from inbounds.runtime import replayable
from inbounds.runtime.plan import Allocate, Call, Launch, Plan, Pointer, Refusal, Step, View, Zero

# These are common, and much quicker as methods.
_METHODS: dict[Any, Callable[..., Tensor]] = {
    torch.ops.aten.zero_.default: Tensor.zero_,
    torch.ops.aten.copy_.default: Tensor.copy_,
}
_lock = threading.Lock()  # dispatch modes set a flag that all threads share


class _Current(threading.local):
    recorder: "Recorder | None" = None


current = _Current()


def record(
    function: Callable[..., Any],
    tensors: Sequence[Tensor | None],
    constants: Sequence[Any],
) -> tuple[Any, Plan | Refusal | None]:
    """Call the function. Returns its result and its plan, or no plan if another is being made."""
    if not HAS_DISPATCH_MODES:
        return function(*tensors, *constants), Refusal("this PyTorch cannot show its operators")
    if not _lock.acquire(blocking=False):
        return function(*tensors, *constants), None
    try:
        current.recorder = recorder = Recorder(tensors)
        with _Functions(recorder), _Operators(recorder):
            result = function(*tensors, *constants)
    finally:
        current.recorder = None
        _lock.release()
    return result, recorder.finish(result)


class _Layout(NamedTuple):
    dtype: torch.dtype
    storage_offset: int
    shape: Sequence[int]
    stride: Sequence[int]

    @staticmethod
    def of(tensor: Tensor) -> "_Layout":
        return _Layout(tensor.dtype, int(tensor.storage_offset()), tensor.shape, tensor.stride())


class Recorder:
    """Collects steps, and knows which slot each tensor's storage is in."""

    def __init__(self, tensors: Sequence[Tensor | None]) -> None:
        self.is_paused = False
        self._device = next(tensor.device for tensor in tensors if tensor is not None)
        self._slots: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._layouts: list[Any] = []
        self._steps: list[Step] = []
        self._last_use: dict[int, int] = {}  # for each slot, the index of a step
        self._refusal: Refusal | None = None
        for tensor in tensors:
            self._add_slot(tensor)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For the runtime's own work, which is no part of the plan."""
        before, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = before

    def refuse(self, reason: str) -> None:
        self._refusal = self._refusal or Refusal(reason)

    def add_operator(self, operator: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        if replayable.is_allocation(operator) and not kwargs.get("pin_memory"):
            shape, stride = tuple(result.shape), result.stride()
            self._steps.append(Allocate(shape, stride, result.dtype, result.is_cuda))
            self._add_slot(result)
            return
        if operator is torch.ops.aten.zero_.default and _has_no_gaps(result):
            view = self._refer(result)
            self._steps.append(Zero(view, view.offset * result.itemsize, result.nbytes))
            return
        if not replayable.is_replayable_operator(operator) or not replayable.are_tensors(result):
            self.refuse(f"it calls {operator}")
            return

        results = [result] if isinstance(result, Tensor) else result
        new = tuple(i for i, t in enumerate(results) if t.untyped_storage() not in self._slots)
        if new or not operator.is_view:  # a view needs no step: `_refer` describes it where used
            self.add_call(_METHODS.get(operator, operator), args, kwargs, new)
        for index in new:
            self._add_slot(results[index])

    def add_call(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        new_results: tuple[int, ...] = (),
    ) -> None:
        keywords = {name: self._refer(value) for name, value in kwargs.items()}
        self._steps.append(Call(function, tuple(map(self._refer, args)), keywords, new_results))

    def add_launch(
        self,
        programs: int,
        arguments: Sequence[Any],
        relaunch: Callable[..., None],
        for_driver: DriverKernel | None,
    ) -> None:
        template = [self._refer(argument) for argument in arguments]
        pointers = tuple(
            Pointer(position, view.slot, view.offset * arguments[position].element_size())
            for position, view in enumerate(template)
            if isinstance(view, View)
        )
        self._steps.append(Launch(programs, template, pointers, relaunch, for_driver))

    def finish(self, result: Tensor | Sequence[Tensor]) -> Plan | Refusal:
        results = self._refer(result) if isinstance(result, Tensor) else [*map(self._refer, result)]
        steps = tuple(
            (step, tuple(slot for slot, last in self._last_use.items() if last == index))
            for index, step in enumerate(self._steps)
        )
        return self._refusal or Plan(steps, results)

    def _add_slot(self, tensor: Tensor | None) -> None:
        if tensor is not None:
            if tensor.untyped_storage() in self._slots:
                # There would be no telling which of the two a view is of.
                self.refuse("two of its tensors share a storage")
            if tensor.device != self._device:
                self.refuse("it uses a second device")
            self._slots[tensor.untyped_storage()] = len(self._layouts)
        self._layouts.append(None if tensor is None else _Layout.of(tensor))

    def _refer(self, value: Any) -> Any:
        """A tensor as a `View` for the next step, and anything else as it is."""
        if not isinstance(value, Tensor):
            if isinstance(value, list | tuple) and any(map(torch.is_tensor, value)):
                self.refuse("it passes a list of tensors")
            return value

        slot = self._slots.get(value.untyped_storage())
        if slot is None:
            self.refuse("it uses a tensor that it was not given and did not make")
            return View(0)
        base, layout = self._layouts[slot], _Layout.of(value)
        if layout.dtype != base.dtype or value.is_neg() or value.is_conj():
            self.refuse("it reinterprets a tensor's memory")
        self._last_use[slot] = len(self._steps)
        if layout == base:
            return View(slot)
        return View(slot, layout.storage_offset - base.storage_offset, layout.shape, layout.stride)


def _has_no_gaps(tensor: Tensor) -> bool:
    """Whether it is contiguous, with its dimensions in some order."""
    by_stride = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return tensor.numel() > 0 and tensor.permute(by_stride).is_contiguous()


class _Operators(DispatchMode):
    """Records each ATen operator."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not self.recorder.is_paused:
            with self.recorder.paused():
                self.recorder.add_operator(func, args, kwargs or {}, result)
        return result


class _Functions(TorchFunctionMode):
    """Notices what reads a tensor with no operator: `tolist`, or a bare launch's `data_ptr`."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not self.recorder.is_paused and not replayable.is_replayable_function(func, result):
            self.recorder.refuse(f"it calls {replayable.name_of(func)}")
        return result
