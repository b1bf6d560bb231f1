"""What the user calls a tensor: the paths that lead to it from their variables."""

import dataclasses
import functools
import inspect
import operator
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from types import FrameType

import torch
from torch import Tensor, nn

from inbounds._base.strides import extent
from inbounds._compat import module_state
from inbounds.diagnose.model.findings import CallInfo, TensorInfo
from inbounds.diagnose.probe import pictures, places, samples
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.tensors import is_plain, unravel_index
from inbounds.diagnose.probe.walk import contents, members

OBJECTS_SEARCHED = 200_000
LONGEST_CONTAINER = 10_000
NAMES_SHOWN = 3
_PASSED_ON = ("args[", "kwargs[")  # by a wrapper, which knows no better name


def running_frames() -> list[FrameType]:
    frames = [*places.frames(sys._getframe(1))]
    main = threading.main_thread()
    if threading.current_thread() is not main:  # autograd's thread
        frames += places.frames(sys._current_frames().get(main.ident or 0))
    return [frame for frame in frames if not places.is_machinery(frame)]


class Names:
    """Every tensor that the running frames can reach, by path.

    The user's frames come first, outermost first, so that `model.head.bias` precedes `self.bias`.
    A library's names are used only for a tensor that the user has no name for.
    """

    def __init__(self, frames: list[FrameType] | None = None, in_libraries: bool = True) -> None:
        """`frames` are those of an earlier moment, which keep their variables while held."""
        self._stack = frames or list(places.frames(sys._getframe(1)))
        frames = frames or running_frames()
        own = [frame for frame in reversed(frames) if places.is_users(frame.f_code.co_filename)]
        others = [frame for frame in frames if in_libraries and frame not in own]
        self._entered: dict[int, object] = {}
        self._modules: dict[int, tuple[str, nn.Module]] = {}  # by `id`, with the first path found
        scopes = [frame.f_locals for frame in own] + [frame.f_globals for frame in own]
        self._users = [found for scope in scopes for found in self._search(scope)]
        self._users_modules = set(self._modules)
        self._libraries = [found for frame in others for found in self._search(frame.f_locals)]

    def matching(self, test: Callable[[Tensor], bool]) -> dict[str, Tensor]:
        for known in (self._users, self._libraries):
            if found := {path: tensor for path, tensor in known if test(tensor)}:
                telling = [path for path in found if not path.startswith(_PASSED_ON)] or [*found]
                return {path: found[path] for path in telling[:NAMES_SHOWN]}
        return {}

    def describe(self, tensor: Tensor, role: str, picture: bool = True) -> TensorInfo:
        """A view that has no name is described by the tensor that it is part of."""
        known = self._known_as(tensor)
        if _view(known) != _view(tensor):
            role = f"seen with shape {tuple(tensor.shape)} as {role}"
        names = self.matching(lambda other: _view(other) == _view(known))
        birthplace = places.birthplace(known)
        return TensorInfo(
            names=tuple(names),
            role=role,
            shape=tuple(known.shape),
            dtype=str(known.dtype).removeprefix("torch."),
            device=str(known.device),
            made_at=places.origin_of(known),
            made_by=places.site_of(birthplace.library) if birthplace.library else None,
            module=self.module_at(birthplace),
            samples=samples.held_by(known) or samples.being_fetched(known, self._stack),
            picture=pictures.take(known) if picture else None,
        )

    def module_at(self, place: places.Place) -> str | None:
        """The path of the module that was running there, from the largest model that holds it."""
        module = place.modules[0]() if place.modules else None
        if module is None or id(module) not in self._modules:
            return places.module_path(place)

        path, climbed = "", set()
        while id(module) in self._parents and id(module) not in climbed:
            climbed.add(id(module))
            module, name = self._parents[id(module)]
            path = f".{name}{path}"
        is_named = id(module) in self._users_modules
        return (self._modules[id(module)][0] if is_named else type(module).__name__) + path

    @functools.cached_property
    def _parents(self) -> dict[int, tuple[nn.Module, str]]:
        """By the `id` of a module: the first that holds it, and under what name."""
        parents: dict[int, tuple[nn.Module, str]] = {}
        for _, parent in self._modules.values():
            for name, child in module_state.submodules(parent).items():
                is_wrapper = id(parent) not in self._users_modules
                if not (is_wrapper and id(child) in self._users_modules):
                    parents.setdefault(id(child), (parent, name))
        return parents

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
        described = self.describe_place(call.name, call.kind, places.here())
        return dataclasses.replace(described, arguments=arguments)

    def describe_place(self, name: str, kind: str, place: places.Place) -> CallInfo:
        """Describe a call that was made at a place which `places.here` gave."""
        return dataclasses.replace(places.call_at(name, kind, place), module=self.module_at(place))

    def _search(self, scope: dict[str, object]) -> Iterator[tuple[str, Tensor]]:
        queue = deque((name, value) for name, value in scope.items() if not name.startswith("__"))
        while queue and len(self._entered) < OBJECTS_SEARCHED:
            path, value = queue.popleft()
            if issubclass(type(value), Tensor):
                if not nn.parameter.is_lazy(value) and is_plain(value):  # type: ignore[arg-type]
                    yield path, value  # type: ignore[misc]
            elif id(value) not in self._entered and type(value) not in (int, float, str):
                self._entered[id(value)] = value
                if issubclass(type(value), nn.Module) and _is_initialised(value):
                    self._modules[id(value)] = (path, value)  # type: ignore[assignment]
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


def _is_initialised(module: object) -> bool:
    """A module's constructor may be running, and not yet have called `nn.Module`'s."""
    return "training" in vars(module)


def _view(tensor: Tensor) -> tuple[object, ...]:
    storage = id(tensor.untyped_storage())
    return storage, tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()
