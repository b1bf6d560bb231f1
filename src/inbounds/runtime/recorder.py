"""Skip the Python between launches, by recording it once for each set of shapes.

An operator's checks, views and block sizes cost more host time than its kernels take on the GPU,
and none of them depends on a tensor's values. So a call whose shapes have been seen before plays a
tape of the allocations, PyTorch calls and launches that it made then.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

TAPES_KEPT = 256
_SEEN, _UNRECORDABLE = "seen once", "cannot be recorded"
_recording = threading.Lock()  # dispatch modes set a flag that all threads share
# These are common, and much quicker as methods.
_METHODS: dict[Any, Callable[..., Tensor]] = {
    torch.ops.aten.zero_.default: Tensor.zero_,
    torch.ops.aten.copy_.default: Tensor.copy_,
}
Slots = list[Any]  # a call's tensor arguments, then each tensor that it allocates


class _Current(threading.local):
    recorder: "_Recorder | None" = None


current = _Current()


class Taped:
    """Wraps a function whose tensors come first, and which returns new tensors.

    It runs the function for new shapes, records it when they come again, and plays from then on.
    """

    def __init__(self, function: Callable[..., tuple[Tensor, ...]], tensors: int) -> None:
        self.function, self.tensors = function, tensors
        self.tapes: dict[tuple[Any, ...], _Tape | str] = {}

    def __call__(self, *arguments: Any) -> tuple[Tensor, ...]:
        tensors = arguments[: self.tensors]
        # Alignment decides which compiled kernel a launch gets, and whether a tensor is copied.
        key = (
            *[
                None if t is None else (t.shape, t.stride(), t.dtype, t.device, t.data_ptr() % 16)
                for t in tensors
            ],
            *[tuple(c) if type(c) is list else c for c in arguments[self.tensors :]],
        )
        tape = self.tapes.get(key)
        if isinstance(tape, _Tape):
            return tape.play(tensors)
        if tape is _SEEN and _recording.acquire(blocking=False):
            try:
                with _Recorder(tensors) as recorder:
                    results = self.function(*arguments)
            finally:
                _recording.release()
            self.tapes[key] = recorder.finish(results) or _UNRECORDABLE
            return results
        results = self.function(*arguments)
        if tape is None and len(self.tapes) >= TAPES_KEPT:
            self.tapes.clear()
        self.tapes.setdefault(key, _SEEN)
        return results


class _View(NamedTuple):
    """Part of a slot's memory. Without a `shape`, it is the slot's tensor itself."""

    slot: int
    offset: int = 0  # from the slot's first element
    shape: Sequence[int] | None = None
    stride: Sequence[int] = ()

    def of(self, slots: Slots) -> Tensor:
        base = slots[self.slot]
        if self.shape is None:
            return base
        return base.as_strided(self.shape, self.stride, base.storage_offset() + self.offset)


Step = Callable[[Slots], None]


class _Tape(NamedTuple):
    steps: list[tuple[Step, list[int]]]  # each with the slots that are not needed after it
    results: list[_View]

    def play(self, tensors: Sequence[Tensor | None]) -> tuple[Tensor, ...]:
        slots: Slots = list(tensors)
        for step, finished in self.steps:
            step(slots)
            for slot in finished:
                slots[slot] = None
        return tuple([result.of(slots) for result in self.results])


class _Recorder(TorchDispatchMode):
    def __init__(self, tensors: Sequence[Tensor | None]) -> None:
        super().__init__()
        self._slots: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._layouts: list[Any] = []
        self._steps: list[Step] = []
        self._last_use: dict[int, int] = {}
        self._sound, self._launching = True, False
        for tensor in tensors:
            self._add_slot(tensor)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:  # or the first recording would import the compiler
        return False

    def __enter__(self) -> "_Recorder":
        current.recorder = self
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        current.recorder = None
        super().__exit__(*exception)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs := kwargs or {}))
        results = list(result) if isinstance(result, list | tuple) else [result]
        if self._launching:
            return result
        if not all(isinstance(item, Tensor) for item in results):  # a value that Python may act on
            self._sound = False
            return result
        new = [i for i, item in enumerate(results) if item.untyped_storage() not in self._slots]
        if "empty" in func.name():
            self._steps.append(_allocation(result))
        elif func in _METHODS:
            self._steps.append(_operation(_METHODS[func], [self._refer(a) for a in args], {}, []))
        elif new or func._schema.is_mutable:  # the rest are views
            given = {name: self._refer(value) for name, value in kwargs.items()}
            self._steps.append(_operation(func, [self._refer(a) for a in args], given, new))
        for i in new:
            self._add_slot(results[i])
        return result

    def launch(
        self, start: Callable[..., Any], arguments: Sequence[Any],
        shortcut: Callable[[Any], Callable[..., None]],
    ) -> None:  # fmt: skip
        """Call `start(*arguments)`, which returns the compiled kernel, or None if interpreted.

        `shortcut(kernel)` must return a function that launches it again, on addresses.
        """
        self._launching = True
        compiled = start(*arguments)
        self._launching = False
        template = [self._refer(argument) for argument in arguments]
        if compiled is None:
            self._steps.append(_operation(start, template, {}, []))
            return
        pointers = [
            (i, view.slot, view.offset * arguments[i].element_size())
            for i, view in enumerate(template)
            if isinstance(view, _View)
        ]
        self._steps.append(_launch(shortcut(compiled), template, pointers))

    def finish(self, results: Sequence[Tensor]) -> _Tape | None:
        views = [self._refer(result) for result in results]
        finished: list[list[int]] = [[] for _ in range(len(self._steps) + 1)]
        for slot, step in self._last_use.items():
            finished[step].append(slot)
        return _Tape(list(zip(self._steps, finished, strict=False)), views) if self._sound else None

    def _add_slot(self, tensor: Tensor | None) -> None:
        if tensor is not None:
            # With two arguments in one storage, there is no telling which of them a view is of.
            self._sound &= tensor.untyped_storage() not in self._slots
            self._slots[tensor.untyped_storage()] = len(self._layouts)
        self._layouts.append(None if tensor is None else _layout(tensor))

    def _refer(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            self._sound &= not (isinstance(value, list) and any(map(torch.is_tensor, value)))
            return value
        slot = self._slots.get(value.untyped_storage())
        if slot is None or value.dtype != self._layouts[slot][0]:
            self._sound = False
            return _View(0)
        self._last_use[slot] = len(self._steps)
        if _layout(value) == self._layouts[slot]:
            return _View(slot)
        offset = value.storage_offset() - self._layouts[slot][1]
        return _View(slot, offset, value.shape, value.stride())


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()


def _allocation(like: Tensor) -> Step:
    shape, stride, dtype, device = like.shape, like.stride(), like.dtype, like.device
    if like.is_cuda:  # as compiled graphs allocate, on the current device and with no dispatch
        empty = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
        size = tuple(shape)
        return lambda slots: slots.append(empty(size, stride, dtype))
    return lambda slots: slots.append(
        torch.empty_strided(shape, stride, dtype=dtype, device=device)
    )


def _operation(
    function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any], new: list[int]
) -> Step:
    def step(slots: Slots) -> None:
        result = function(
            *[a.of(slots) if type(a) is _View else a for a in args],
            **{name: a.of(slots) if type(a) is _View else a for name, a in kwargs.items()},
        )
        if new:
            slots += [result] if isinstance(result, Tensor) else [result[i] for i in new]

    return step


def _launch(run: Callable[..., None], template: list[Any], pointers: list[Any]) -> Step:
    def step(slots: Slots) -> None:
        arguments = template.copy()
        for i, slot, offset in pointers:
            arguments[i] = slots[slot].data_ptr() + offset
        run(*arguments)

    return step
