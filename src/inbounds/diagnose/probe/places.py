"""Where in the user's code a call was made, a tensor was born, or a backward node was recorded."""

import functools
import itertools
import linecache
import os
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from inbounds._base.frames import is_library, outwards, package_of
from inbounds._base.ranks import rank_among_several
from inbounds._compat import backward_graph, operator_schemas
from inbounds.diagnose.model.bounds import clipped
from inbounds.diagnose.model.findings import RAW_KERNEL, CallInfo, Site
from inbounds.diagnose.model.plan import CallId
from inbounds.diagnose.probe import samples
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.tensors import tensors_in

Line = tuple[str, int, str]  # file, number and function
Stack = tuple[Line, ...]  # innermost first
Progress = Callable[[], tuple[int | None, CallId | None]]  # optimizer steps ended, and the call


class Place(NamedTuple):
    """Where and when something happened. It is cheap to take, and keeps no tensor alive."""

    lines: Stack = ()  # the user's
    library: Line | None = None  # the innermost of a library that the user's line called
    modules: tuple[weakref.ref[nn.Module], ...] = ()  # the innermost running, and the outermost
    backward: bool = False
    step: int | None = None
    call_id: CallId | None = None


NOWHERE = Place()
NODES_KEPT = 100_000
_TORCH = os.path.join(os.path.dirname(torch.__file__), "")  # which may be built in place
_MACHINERY = {"torch", "triton", "inbounds", "__main__", *sys.stdlib_module_names}
_MODULE_CALL = nn.Module.__call__.__code__

frames = outwards
own_folders: list[str] = []  # the user's, even if they lie among the libraries
_recorded: dict[int | None, tuple[Place, Any]] = {}  # by the number of an autograd node
_machinery: dict[str, bool] = {}  # by file


def _no_progress() -> tuple[None, None]:
    return None, None


_progress: Progress = _no_progress


@functools.cache
def is_users(file: str) -> bool:
    if file.startswith(tuple(own_folders)):
        return True
    return not is_library(file) and not file.startswith(_TORCH) and os.path.isfile(file)


def is_machinery(frame: FrameType) -> bool:
    """Whether it is Python's, PyTorch's, Triton's or ours: neither the user's nor a library's."""
    file = frame.f_code.co_filename
    if file not in _machinery:
        is_generated = file.startswith("<")
        _machinery[file] = not is_users(file) and (package_of(frame) in _MACHINERY or is_generated)
    return _machinery[file]


def follow(progress: Progress) -> None:
    """From now on, ask this function for the step and the call that a place belongs to."""
    global _progress
    _progress = progress


def stack() -> Stack:
    """The user's lines in this thread. In a backward pass, its own and then the forward call's."""
    return here().lines


def here() -> Place:
    """The present place. In a backward pass, what it lacks comes from the forward call's."""
    lines: list[Line] = []
    library = None
    module_calls = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (code := frame.f_code) is not backward_graph.ENGINE_CODE:
        if code is _MODULE_CALL:
            module_calls.append(frame)
        elif is_users(code.co_filename):
            lines.append((code.co_filename, frame.f_lineno, code.co_name))
        elif not lines and library is None and not is_machinery(frame):
            library = (code.co_filename, frame.f_lineno, code.co_name)
        frame = frame.f_back

    ends = module_calls[:1] + module_calls[1:][-1:]
    modules = tuple(weakref.ref(call.f_locals["self"]) for call in ends)
    steps_ended, call_id = _progress()
    step = None if steps_ended is None else steps_ended + 1

    node = backward_graph.current_node()
    if node is not None:
        forward = _forward(node)[0]
        library = library or (None if lines else forward.library)
        modules = modules or forward.modules
        lines += forward.lines
    return Place(tuple(lines), library, modules, node is not None, step, call_id)


def forward_of(node: Any) -> tuple[Stack, Any]:
    """The lines and the operator that an autograd node was recorded for, as far as known."""
    place, operator = _forward(node)
    return place.lines, operator


def _forward(node: Any) -> tuple[Place, Any]:
    return _recorded.get(backward_graph.node_number(node), (NOWHERE, None))


def record(call: Call, result: Any) -> None:
    """Note this call as the origin of its new tensors, and of the newest autograd node."""
    origin = place = here()
    if call.name == operator_schemas.TO_COPY and "device" in call.kwargs:  # moved, but made earlier
        earlier = next(map(birthplace, tensors_in(call.args[0])), NOWHERE)
        origin = earlier if earlier.lines else place
    for tensor in tensors_in(result):
        vars(tensor.untyped_storage()).setdefault("_inbounds_origin", origin)

    samples.carry(call, result)
    if not place.backward:
        _record_newest_node(place, call.operator)


def _record_newest_node(place: Place, operator: Any) -> None:
    newest = backward_graph.newest_node_number()
    if newest is not None:
        _recorded.setdefault(newest, (place, operator))
    if len(_recorded) > 2 * NODES_KEPT:
        for number in list(itertools.islice(_recorded, NODES_KEPT)):
            del _recorded[number]


def birthplace(tensor: Tensor) -> Place:
    """Where its memory was allocated, or `NOWHERE` if that was not seen."""
    return getattr(tensor.untyped_storage(), "_inbounds_origin", NOWHERE)


def origin_of(tensor: Tensor) -> Site | None:
    lines = birthplace(tensor).lines
    return site_of(lines[0]) if lines else None


def site_of(line: Line) -> Site:
    return Site(*line, clipped(linecache.getline(*line[:2]).strip()))


def call_here(name: str, kind: str, lines: Stack | None = None) -> CallInfo:
    """Describe a call that is made at the present lines, or else at those given."""
    place = here()
    if lines is not None:
        place = place._replace(lines=lines, library=None, modules=())
    return call_at(name, kind, place)


def call_at(name: str, kind: str, place: Place) -> CallInfo:
    """Its module's path starts with a class. `Names.describe_place` finds the user's variable."""
    is_current = place.call_id is not None and place.call_id.name == name
    return CallInfo(
        name=name,
        kind=kind,
        stack=tuple(map(site_of, place.lines)),
        backward=place.backward,
        module=module_path(place),
        library=site_of(place.library) if place.library else None,
        step=place.step,
        rank=rank(),
        occurrence=place.call_id.occurrence if place.call_id and is_current else None,
        strand=getattr(place.call_id, "strand", ""),
    )


def module_path(place: Place) -> str | None:
    """The path to the innermost module that was running, from the class of the outermost."""
    if not place.modules or (inner := place.modules[0]()) is None:
        return None
    if (outer := place.modules[-1]()) is not None:
        for path, module in nn.Module.named_modules(outer, prefix=type(outer).__name__):
            if module is inner:
                return path
    return type(inner).__name__


def rank() -> int | None:
    """This process's, if the job has several."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank() if torch.distributed.get_world_size() > 1 else None
    return rank_among_several()


def raw_launch_here(lines: Stack | None = None) -> CallInfo:
    return call_here("a launch through pointers", RAW_KERNEL, lines)
