"""What the user calls a tensor: the paths that lead to it from their variables."""

import dataclasses
import inspect
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from types import FrameType

import torch
from torch import Tensor, nn

from inbounds.diagnose.probe import places
from inbounds.diagnose.probe.calls import Call, is_plain
from inbounds.diagnose.report import CallInfo, TensorInfo
from inbounds.diagnose.walk import contents, members

OBJECTS_SEARCHED, LONGEST_CONTAINER, NAMES_SHOWN = 200_000, 10_000, 3


class Names:
    """Every tensor that the running frames can reach, by path.

    The user's frames come first, outermost first, so that `model.head.bias` precedes `self.bias`.
    A library's names are used only for a tensor that the user has no name for.
    """

    def __init__(self) -> None:
        main = sys._current_frames()[threading.main_thread().ident or 0]
        frames = [*places.frames(sys._getframe())]
        if threading.current_thread() is not threading.main_thread():  # autograd's thread
            frames += places.frames(main)
        own = [frame for frame in reversed(frames) if places.is_users(frame.f_code.co_filename)]
        others = [frame for frame in frames if frame not in own and not _is_machinery(frame)]
        self._entered: dict[int, object] = {}
        scopes = [frame.f_locals for frame in own] + [frame.f_globals for frame in own]
        self._users = [found for scope in scopes for found in self._search(scope)]
        self._libraries = [found for frame in others for found in self._search(frame.f_locals)]

    def matching(self, test: Callable[[Tensor], bool]) -> tuple[str, ...]:
        for known in (self._users, self._libraries):
            if paths := dict.fromkeys(path for path, tensor in known if test(tensor)):
                return tuple(paths)[:NAMES_SHOWN]
        return ()

    def describe(self, tensor: Tensor, role: str) -> TensorInfo:
        storage, view = tensor.untyped_storage(), _view(tensor)
        names = self.matching(lambda t: t.untyped_storage() is storage and _view(t) == view)
        if not names:
            names = self.matching(lambda t: t.untyped_storage() is storage)
            role = f"viewed as {role}" if names else role
        dtype = str(tensor.dtype).removeprefix("torch.")
        return TensorInfo(
            names, role, tuple(tensor.shape), dtype, str(tensor.device), places.origin_of(tensor)
        )

    def describe_call(self, call: Call) -> CallInfo:
        arguments = tuple(self.describe(tensor, role) for role, tensor in call.tensors())
        return dataclasses.replace(places.here(call.name, call.kind), arguments=arguments)

    def _search(self, scope: dict[str, object]) -> Iterator[tuple[str, Tensor]]:
        queue = deque((name, value) for name, value in scope.items() if not name.startswith("__"))
        while queue and len(self._entered) < OBJECTS_SEARCHED:
            path, value = queue.popleft()
            if issubclass(type(value), Tensor):
                if not nn.parameter.is_lazy(value) and is_plain(value):  # type: ignore[arg-type]
                    yield path, value  # type: ignore[misc]
            elif id(value) not in self._entered and not isinstance(value, int | float | str):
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
        return [(f".{name}", child) for name, child in vars(value).items()]
    except Exception:  # any object at all can turn up here, and its methods are not ours
        return []


def _is_machinery(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package in ("torch", "triton", "inbounds", *sys.stdlib_module_names, "__main__")


def _view(tensor: Tensor) -> tuple[object, ...]:
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
