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

from inbounds.diagnose.probe.calls import Call, tensors_in
from inbounds.diagnose.report import CallInfo, Site

Line = tuple[str, int, str]
Stack = tuple[Line, ...]  # the user's frames only, innermost first

NODES_KEPT = 100_000
_ENGINE = torch.autograd.graph._engine_run_backward.__code__
_LIBRARIES = tuple(
    os.path.join(str(folder), "")
    for folder in (
        sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(),
        Path(torch.__file__).parent, Path(__file__).parents[2],
    )
)  # fmt: skip
own_folders: list[str] = []  # the user's, even if they lie among the libraries
_recorded: dict[int, tuple[Stack, Any]] = {}  # by the sequence number of an autograd node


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
    """This thread's lines. In a backward pass, those inside it and then the forward call's."""
    lines = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (code := frame.f_code) is not _ENGINE:
        if is_users(code.co_filename):
            lines.append((code.co_filename, frame.f_lineno, code.co_name))
        frame = frame.f_back
    node = torch._C._current_autograd_node()
    return tuple(lines) if node is None else (*lines, *forward_of(node)[0])


def forward_of(node: Any) -> tuple[Stack, Any]:
    """The lines and the operator that an autograd node was recorded for, as far as known."""
    return _recorded.get(node._sequence_nr(), ((), None))


def record(call: Call, result: Any) -> None:
    """Note this call as the origin of its new tensors, and of the newest autograd node."""
    lines = stack()
    origin = lines[0] if lines else None
    if call.name == "aten::_to_copy" and "device" in call.kwargs:  # moved, but made earlier
        origin = next(map(_origin, tensors_in(call.args[0])), None) or origin
    for tensor in tensors_in(result):
        vars(tensor.untyped_storage()).setdefault("_inbounds_origin", origin)
    if torch._C._current_autograd_node() is None:
        _recorded.setdefault(torch._C._autograd._get_sequence_nr() - 1, (lines, call.operator))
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


def here(name: str, kind: str, lines: Stack | None = None) -> CallInfo:
    sites = tuple(map(site_of, stack() if lines is None else lines))
    return CallInfo(name, kind, sites, torch._C._current_autograd_node() is not None)
