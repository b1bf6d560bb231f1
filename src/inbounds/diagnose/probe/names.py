"""What the user calls a tensor: the paths that lead to it from their variables."""

import dataclasses
import inspect
import itertools
import operator
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from types import FrameType

import torch
from torch import Tensor, nn

from inbounds._base.strides import extent
from inbounds.diagnose.model.findings import CallInfo, TensorInfo
from inbounds.diagnose.probe import places
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.tensors import is_plain, unravel_index
from inbounds.diagnose.probe.walk import contents, members

OBJECTS_SEARCHED = 200_000
LONGEST_CONTAINER = 10_000
NAMES_SHOWN = 3


def running_frames() -> list[FrameType]:
    frames = [*places.frames(sys._getframe(1))]
    main = threading.main_thread()
    if threading.current_thread() is not main:  # autograd's thread
        frames += places.frames(sys._current_frames().get(main.ident or 0))
    return [frame for frame in frames if not _is_machinery(frame)]


class Names:
    """Every tensor that the running frames can reach, by path.

    The user's frames come first, outermost first, so that `model.head.bias` precedes `self.bias`.
    A library's names are used only for a tensor that the user has no name for.
    """

    def __init__(self, frames: list[FrameType] | None = None) -> None:
        """`frames` are those of an earlier moment, which keep their variables while held."""
        frames = frames or running_frames()
        own = [frame for frame in reversed(frames) if places.is_users(frame.f_code.co_filename)]
        others = [frame for frame in frames if frame not in own]
        self._entered: dict[int, object] = {}
        scopes = [frame.f_locals for frame in own] + [frame.f_globals for frame in own]
        self._users = [found for scope in scopes for found in self._search(scope)]
        self._libraries = [found for frame in others for found in self._search(frame.f_locals)]

    def matching(self, test: Callable[[Tensor], bool]) -> dict[str, Tensor]:
        for known in (self._users, self._libraries):
            if found := {path: tensor for path, tensor in known if test(tensor)}:
                return dict(itertools.islice(found.items(), NAMES_SHOWN))
        return {}

    def describe(self, tensor: Tensor, role: str) -> TensorInfo:
        """A view that has no name is described by the tensor that it is part of."""
        known = self._known_as(tensor)
        if _view(known) != _view(tensor):
            role = f"seen with shape {tuple(tensor.shape)} as {role}"
        names = self.matching(lambda other: _view(other) == _view(known))
        return TensorInfo(
            names=tuple(names),
            role=role,
            shape=tuple(known.shape),
            dtype=str(known.dtype).removeprefix("torch."),
            device=str(known.device),
            made_at=places.origin_of(known),
        )

    def position(self, tensor: Tensor, position: tuple[int, ...]) -> tuple[int, ...]:
        """Where that element is in the tensor that `describe` describes."""
        known = self._known_as(tensor)
        if _view(known) == _view(tensor):
            return position
        offset = tensor.storage_offset() - known.storage_offset()
        offset += sum(map(operator.mul, position, tensor.stride()))
        return unravel_index(int(offset), known.shape)

    def _known_as(self, tensor: Tensor) -> Tensor:
        def contains(other: Tensor) -> bool:
            if _view(other)[:2] != _view(tensor)[:2] or not other.is_contiguous():
                return False
            first = tensor.storage_offset() - other.storage_offset()
            return bool(0 <= first <= other.numel() - extent(tensor))

        if self.matching(lambda other: _view(other) == _view(tensor)):
            return tensor
        return next(iter(self.matching(contains).values()), tensor)

    def describe_call(self, call: Call) -> CallInfo:
        arguments = tuple(self.describe(tensor, role) for role, tensor in call.tensors())
        return dataclasses.replace(places.call_here(call.name, call.kind), arguments=arguments)

    def _search(self, scope: dict[str, object]) -> Iterator[tuple[str, Tensor]]:
        queue = deque((name, value) for name, value in scope.items() if not name.startswith("__"))
        while queue and len(self._entered) < OBJECTS_SEARCHED:
            path, value = queue.popleft()
            if issubclass(type(value), Tensor):
                if not nn.parameter.is_lazy(value) and is_plain(value):  # type: ignore[arg-type]
                    yield path, value  # type: ignore[misc]
            elif id(value) not in self._entered and type(value) not in (int, float, str):
                self._entered[id(value)] = value
                queue.extend((path + step, child) for step, child in _children(value))


def _children(value: object) -> list[tuple[str, object]]:
    try:
        if isinstance(value, nn.Module):
            return [(f".{name}", child) for name, child, _ in members(value)]
        if inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value):
            return []
        if isinstance(value, list | tuple | dict | set | deque):
            return contents(value) if len(value) <= LONGEST_CONTAINER else []
        if isinstance(value, torch.optim.Optimizer):  # it only lends parameters a worse name
            return []
        # A Triton kernel's `__globals__` would lend every variable a second name.
        return [(f".{name}", child) for name, child in vars(value).items() if name[:2] != "__"]
    except Exception:  # any object at all can turn up here, and its methods are not ours
        return []


def _is_machinery(frame: FrameType) -> bool:
    if places.is_users(frame.f_code.co_filename):
        return False
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package in ("torch", "triton", "inbounds", *sys.stdlib_module_names, "__main__")


def _view(tensor: Tensor) -> tuple[object, ...]:
    storage = id(tensor.untyped_storage())
    return storage, tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()
