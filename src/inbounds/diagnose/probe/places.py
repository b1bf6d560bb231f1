"""Where in the user's code a call was made, a tensor was born, or a backward node was recorded."""

import functools
import itertools
import linecache
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from inbounds._compat import backward_graph, operator_schemas
from inbounds.diagnose.model.findings import RAW_KERNEL, CallInfo, Site
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.tensors import tensors_in

Line = tuple[str, int, str]  # file, number and function
Stack = tuple[Line, ...]  # innermost first

NODES_KEPT = 100_000
_LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    Path(torch.__file__).parent,
    Path(__file__).parents[2],  # this package
)
_LIBRARIES = tuple(os.path.join(folder, "") for folder in map(str, _LIBRARY_FOLDERS))

own_folders: list[str] = []  # the user's, even if they lie among the libraries
_recorded: dict[int, tuple[Stack, Any]] = {}  # by the number of an autograd node


@functools.cache
def is_users(file: str) -> bool:
    if file.startswith(tuple(own_folders)):
        return True
    return (
        not file.startswith(_LIBRARIES) and "/site-packages/" not in file and os.path.isfile(file)
    )


def frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def stack() -> Stack:
    """The user's lines in this thread. In a backward pass, its own and then the forward call's."""
    lines = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (code := frame.f_code) is not backward_graph.ENGINE_CODE:
        if is_users(code.co_filename):
            lines.append((code.co_filename, frame.f_lineno, code.co_name))
        frame = frame.f_back
    node = backward_graph.current_node()
    return tuple(lines) if node is None else (*lines, *forward_of(node)[0])


def forward_of(node: Any) -> tuple[Stack, Any]:
    """The lines and the operator that an autograd node was recorded for, as far as known."""
    number = backward_graph.node_number(node)
    if number is None or number not in _recorded:
        return (), None
    return _recorded[number]


def record(call: Call, result: Any) -> None:
    """Note this call as the origin of its new tensors, and of the newest autograd node."""
    lines = stack()
    origin = lines[0] if lines else None
    if call.name == operator_schemas.TO_COPY and "device" in call.kwargs:  # moved, but made earlier
        origin = next(map(_origin, tensors_in(call.args[0])), None) or origin
    for tensor in tensors_in(result):
        vars(tensor.untyped_storage()).setdefault("_inbounds_origin", origin)
    if backward_graph.current_node() is None:
        _record_newest_node(lines, call.operator)


def _record_newest_node(lines: Stack, operator: Any) -> None:
    newest = backward_graph.newest_node_number()
    if newest is not None:
        _recorded.setdefault(newest, (lines, operator))
    if len(_recorded) > 2 * NODES_KEPT:
        for number in list(itertools.islice(_recorded, NODES_KEPT)):
            del _recorded[number]


def _origin(tensor: Tensor) -> Line | None:
    return getattr(tensor.untyped_storage(), "_inbounds_origin", None)


def origin_of(tensor: Tensor) -> Site | None:
    line = _origin(tensor)
    return site_of(line) if line else None


def site_of(line: Line) -> Site:
    return Site(*line, linecache.getline(*line[:2]).strip())


def call_here(name: str, kind: str, lines: Stack | None = None) -> CallInfo:
    """Describe a call that is made at the present lines, or else at those given."""
    sites = tuple(map(site_of, stack() if lines is None else lines))
    return CallInfo(name, kind, sites, backward=backward_graph.current_node() is not None)


def raw_launch_here(lines: Stack | None = None) -> CallInfo:
    return call_here("a launch through pointers", RAW_KERNEL, lines)
